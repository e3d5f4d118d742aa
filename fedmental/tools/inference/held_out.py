"""Leave out of a labelled file the people whom a run's model has learnt from."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fedmental.config.parsing import load_config
from fedmental.data.corpus import Corpus
from fedmental.data.posts.partition import split_users
from fedmental.data.surveys.schema import load_schema
from fedmental.data.surveys.survey import Survey
from fedmental.errors import InputError
from fedmental.features.prepared import load, split_surveys
from fedmental.runs.folder import CONFIG, schema_files
from fedmental.runs.people import (
    Person,
    RunPeople,
    inputs_of,
    read_people,
    respondents_as_people,
    respondents_of_run,
    salted,
    users_of_run,
)
from fedmental.runs.stored_model import StoredModel
from fedmental.tools.inference.recognising import sides_in_run
from fedmental.training.trainers import hushed

_LEFT_OUT = {
    "train": "people who trained the model",
    "validation": "people who chose its threshold and when training stopped",
}


class HeldOut:
    """Finds a run's training and validation people in each of some files.

    `sides` has those found so far. `namesakes` are the people who are kept with one of their ids.
    `is_checked` is False if the model cannot know its people, as an export cannot.
    """

    def __init__(self, stored: StoredModel, paths: list[str]) -> None:
        self._stored, self._paths = stored, paths
        self.sides: dict[str, str] = {}
        self.namesakes: set[str] = set()
        self._known, self._same_people = None, stored.config.data.same_people
        if stored.run:
            self._config = load_config(stored.folder / CONFIG)
            self._known = read_people(stored.folder) or self._read_again(None)
            if self._same_people is None and self._config.data.same_people:
                self._same_people = True  # Its ids were said to hold across files.
        self.is_checked = self._known is not None

    def look_in(self, people: Mapping[str, Person], known: RunPeople | None = None) -> None:
        """Note which of one file's people the model has learnt from."""
        if not (known := known or self._known):
            return
        known = self._of_this_model(known)
        sides = sides_in_run(people, known, bool(self._same_people))
        self.sides |= {key: side for key, side in sides.items() if side in _LEFT_OUT}
        ids = {one.id for one in known.people if one.side in _LEFT_OUT}
        self.namesakes |= {
            key
            for key, one in people.items()
            if one.has_id and key not in sides and salted(known.salt, one.id) in ids
        }

    def look_in_survey(self, survey: Survey) -> None:
        """Do so for a survey, by the questions that it shares with the run's."""
        if not self._known:
            return
        learnt = [inputs_of(load_schema(one)) for one in schema_files(self._stored.folder)]
        asked = inputs_of(survey.schema) - set(survey.absent)
        shared = asked & set().union(*learnt)
        people, known = respondents_as_people([survey], shared), None
        if shared and shared not in learnt:
            known = self._read_again(shared)
            if not known and survey.absent and self._same_people is None:
                raise InputError(
                    f"{survey.file}: lacks some of the run's questions, and the run's data has "
                    "moved or changed, so its training people cannot be recognised. Add the "
                    "columns, or give --data.same_people false if none of them is in this file, "
                    "or true to go by ids."
                )
        self.look_in(people, known)

    def _of_this_model(self, known: RunPeople) -> RunPeople:
        """A site that trained alone learnt from its own people only."""
        run, folder = self._stored.run, self._stored.site_folder
        if not (run and folder and run.record.site_model == "alone"):
            return known
        (site,) = (
            name
            for name, part in run.record.by_site.items()
            if part.folder and run.site_folder(name) == folder
        )
        own = salted(known.salt, site)
        people = [one if one.site == own else one._replace(side="test") for one in known.people]
        return RunPeople(known.salt, people)

    def _read_again(self, only: Collection[str] | None) -> RunPeople | None:
        """Split the run's data as it did, if that is still at its path or is among these files."""
        run, data = self._stored.run, self._config.data
        assert run
        if run.record.data.checksum is None:
            return None
        data = replace(data, schema=schema_files(run.folder) or data.schema)
        data = replace(data, same_people=bool(data.same_people))
        for path in (data.path, self._paths):
            config = replace(self._config, data=replace(data, path=path))
            with suppress(InputError), hushed("fedmental", logging.ERROR):
                records = load(config)
                run.check_data(records.checksum)
                if isinstance(records, Corpus):
                    split = split_users(records, config.data, config.seed, config.sites)
                    return users_of_run(split, records.secret)
                return respondents_of_run(records, split_surveys(records, config), config, only)
        return None

    def require_somebody(self, remaining: Sequence[object]) -> None:
        """Raise InputError if nobody is left to score."""
        if not remaining:
            by_id = " If its ids are of other people, give --data.same_people false."
            raise InputError(
                f"{', '.join(self._paths)}: nobody is left to score. {self.notes[0]} Give a file "
                "of other people. The run's held-out scores are in its result.json."
                + by_id
                * bool(self._same_people)
            )

    @property
    def counts(self) -> dict[str, int] | None:
        """How many people of each side are left out. None if that is not known."""
        found = Counter(self.sides.values())
        return {side: found[side] for side in _LEFT_OUT} if self.is_checked else None

    @property
    def dropped(self) -> dict[str, int]:
        """The same counts, in words."""
        return {_LEFT_OUT[side]: count for side, count in (self.counts or {}).items() if count}

    @property
    def notes(self) -> list[str]:
        """Say who was left out, and what could not be told."""
        if not self.is_checked:
            holder = "This run, without its data," if self._stored.run else "An export"
            return [f"{holder} cannot know who trained it, so nobody is left out for that."]
        listed = ", and ".join(f"{count:,} {who}" for who, count in self.dropped.items())
        notes = [f"Left out: {listed}."] if listed else []
        if (kept := len(self.namesakes - self.sides.keys())) and self._same_people is None:
            notes.append(
                f"{kept:,} people have the id of somebody who trained the model, but nothing else "
                "shows that they are the same, so they are kept. If they are, give "
                "--data.same_people true."
            )
        return notes
