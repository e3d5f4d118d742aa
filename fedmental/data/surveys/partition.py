"""Split surveys 70/10/20 by respondent, each survey on its own, and draw their samples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fedmental.config.sections import SiteSettings
from fedmental.config.settings import Config, DataSettings, ShardSettings, as_list
from fedmental.data.corpus import Notes
from fedmental.data.files import data_paths, only_table
from fedmental.data.headers import column_key
from fedmental.data.partition import draw, keyed_side, side_at, split_keys
from fedmental.data.sites import first_at_each_site, left_out_sites, made_up_sites, rows_by_site
from fedmental.data.surveys.clients import (
    Pool,
    apportion,
    deal_shards,
    keyed_pool,
    shuffled_pool,
    source_quotas,
)
from fedmental.data.surveys.loading import is_linked, links_by_answers
from fedmental.data.surveys.survey import Respondent, Sample, Survey, Surveys
from fedmental.errors import InputError

Sides = dict[str, list[Respondent]]


class Home(NamedTuple):
    """The survey and site where a person's epsilon is spent."""

    survey: str
    site: str


@dataclass(frozen=True)
class Randomised:
    """Training respondents after each has changed their own answers.

    `respondents` and `releases` are by survey. `originals` gives the true respondent behind each
    changed one's `person`, for the constant answer and the audit.
    """

    respondents: dict[str, list[Respondent]]
    releases: dict[str, list[Any]]
    originals: dict[str, Respondent]


@dataclass(frozen=True)
class SurveySplit:
    """The training, validation and test samples of a run's surveys.

    `shards` and `test_sets` hold positions in `train` and `test`. `people` holds each training
    person's answered samples, even if they have none, and `homes` the first survey and site that
    have them. Where `train` is synthetic, `real` is the split that it stands in for, and `draw` is
    what the run stores of it.
    """

    train: list[Sample]
    validation: list[Sample]
    test: list[Sample]
    shards: list[list[int]]
    test_sets: dict[str, list[int]]
    train_pools: Mapping[str, list[Sample]]
    randomised: Randomised | None
    people: dict[str, list[Sample]]
    homes: dict[str, Home]
    real: "SurveySplit | None" = None
    draw: dict[str, Any] = field(default_factory=dict)

    @property
    def client_sites(self) -> list[str]:
        """Each training person's site, or each sample's where the clients are shards."""
        return [one.site for one in (self.train if self.shards else self.homes.values())]

    @property
    def pool(self) -> list[Sample]:
        """The samples that would train, but for the caps and whoever is left out."""
        return [sample for own in self.train_pools.values() for sample in own]

    def truthful(self, sample: Sample) -> Sample:
        """A training sample as it was before randomised response."""
        if not self.randomised:
            return sample
        return Sample(sample.topic, self.randomised.originals[sample.respondent.person])


def split_respondents(surveys: Surveys, data: DataSettings, seed: int) -> dict[str, Sides]:
    """Assign each survey's respondents to training, validation and test.

    A survey's splits depend on the seed and its own rows, so settings and mixes are paired.
    """
    return {one.name: _sides(one, surveys, data, seed) for one in surveys.surveys}


def respondents_sites(
    surveys: Surveys, data: DataSettings, sites: SiteSettings, seed: int
) -> dict[str, dict[str, str]]:
    """Return each respondent's site, by survey and person. One survey with no sites has none."""
    if sites.count:
        people = {
            survey.name: {
                one.person: (one.key, str(one.answers[survey.topics[0].position]))
                for one in sorted(survey.respondents, key=lambda one: repr(one.answers))
            }
            for survey in surveys.surveys
        }
        everybody = [one for own in people.values() for one in own.values()]
        site_of = made_up_sites(everybody, sites, data, seed)
        return {name: {key: site_of[own[key]] for key in own} for name, own in people.items()}
    if len(surveys.surveys) == 1 and not data.site_column:
        return {}
    return {
        survey.name: {one.person: one.site or survey.name for one in survey.respondents}
        for survey in surveys.surveys
    }


def take_samples(
    surveys: Surveys,
    respondents: Mapping[str, Sides],
    config: Config,
    randomised: Randomised | None,
    *,
    may_be_empty: bool,
    whole_people: bool,
    in_shards: bool,
) -> SurveySplit:
    """Turn each split's respondents into samples, within the caps, and share out the training ones.

    With `randomised`, those respondents train in place of the true ones. With `whole_people`, a cap
    takes all of a training person's samples or none.
    """
    data = config.data
    sides = {name: dict(own) for name, own in respondents.items()}
    for name, changed in randomised.respondents.items() if randomised else ():
        sides[name]["train"] = changed

    site_of = respondents_sites(surveys, data, config.sites, config.seed)
    for name, own in sides.items() if site_of else ():
        for side, rows in own.items():
            true = randomised.originals if randomised and side == "train" else {}
            own[side] = [
                replace(one, site=site_of[name][true.get(one.person, one).person]) for one in rows
            ]
    by_site = bool(data.site_column or config.sites.count)
    if by_site and data.left_out:
        tested_at = left_out_sites({s for own in site_of.values() for s in own.values()}, data)
        for own in sides.values():
            for side, rows in own.items():
                own[side] = [one for one in rows if (one.site in tested_at) == (side == "test")]
    if config.sites.train_people:
        people = [(one.site, one.key) for own in sides.values() for one in own["train"]]
        first = first_at_each_site(people, config.sites.train_people, config.seed)
        for own in sides.values():
            own["train"] = [one for one in own["train"] if (one.site, one.key) in first]

    for survey in surveys.surveys if whole_people else ():
        sides[survey.name]["train"] = _told_apart(survey, sides[survey.name]["train"], surveys)

    def pools(side: str, people: Mapping[str, Sides] = sides) -> dict[str, Pool]:
        make_pool: Any = shuffled_pool
        if data.partition == "keyed":
            make_pool = partial(keyed_pool, whole_people=whole_people and side == "train")
        chosen = [survey for survey in surveys.surveys if survey.name in people]
        return {one.name: make_pool(one, people[one.name][side], config.seed) for one in chosen}

    left_out = [] if by_site else _named(surveys, as_list(data.left_out), "--data.left_out")
    trained = [name for name in surveys.sources if name not in left_out]
    if not trained:
        raise InputError("--data.left_out leaves no survey to train on. Add one to --data.path.")

    available = {name: sides[name] for name in trained}
    if config.shards.sources == "one":
        available = _one_source_a_person(available, surveys, data, config.seed)
    taken = _training_places(
        pools("train", available), surveys.notes, data.train_samples, config.shards
    )
    if config.sites.as_clients:  # A node hosts people who are numbered together.
        taken.sort(key=lambda sample: sample.respondent.site)
    train = _answered(taken)
    validation = _drawn(pools("validation"), trained, data.validation_samples)
    test_pools = pools("test")
    test = _drawn(test_pools, left_out or trained, data.test_samples)
    for side, samples in (("training", train), ("validation", validation), ("test", test)):
        if not (samples or may_be_empty):
            raise InputError(
                f"{', '.join(surveys.sources)}: no sample falls in the {side} split. Give more "
                "respondents who answered an outcome."
            )

    test_sets = {
        label: _drawn(test_pools, _named(surveys, names, "--data.test_sets"), data.test_samples)
        for label, names in data.test_sets.items()
    }
    tested = list(dict.fromkeys([*test, *(s for samples in test_sets.values() for s in samples)]))
    position = {sample: at for at, sample in enumerate(tested)}
    return SurveySplit(
        train,
        validation,
        tested,
        shards_of(taken, config) if train and in_shards else [],
        {label: [position[sample] for sample in samples] for label, samples in test_sets.items()},
        {one.name: list(one.samples(sides[one.name]["train"])) for one in surveys.surveys},
        randomised,
        by_person(taken),
        homes_of(taken),
    )


def by_person(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    """Group the answered samples by person.

    Those who answered no outcome count too, or the number of people would tell of them.
    """
    people: dict[str, list[Sample]] = {}
    for sample in samples:
        people.setdefault(sample.respondent.person, []).extend(_answered([sample]))
    return people


def homes_of(samples: Iterable[Sample]) -> dict[str, Home]:
    """The first survey and site that have each person."""
    homes: dict[str, Home] = {}
    for sample in samples:
        homes.setdefault(sample.person, Home(sample.source, sample.site))
    return homes


def shards_of(samples: Sequence[Sample], config: Config) -> list[list[int]]:
    """Each client's positions among the answered samples."""
    if not config.sites.as_clients:
        return deal_shards(samples, config.shards)
    return list(rows_by_site(one.respondent.site for one in _answered(samples)).values())


def _told_apart(survey: Survey, rows: list[Respondent], surveys: Surveys) -> list[Respondent]:
    """An answer must not decide whose row it is, or one person could become part of another."""
    if not links_by_answers(survey) or is_linked(survey, surveys.surveys):
        return rows
    apart = [replace(one, person=f"{survey.name}:{one.id}") for one in rows]
    further = len({one.person for one in apart}) - len({one.person for one in rows})
    if further > 0:
        surveys.notes.warnings.append(
            f"{survey.name}: {further} training rows match another row in `same_person`. Since it "
            "names questions, they count as other people. If people do recur, give the schema an "
            "`id`."
        )
    return apart


def _training_places(
    pools: Mapping[str, Pool], notes: Notes, cap: int | None, shards: ShardSettings
) -> list[Sample]:
    """What the cap takes, unanswered samples included."""
    sizes = {name: pool.size for name, pool in pools.items()}
    quotas = source_quotas(sizes, cap, shards) or _evenly(sizes, cap)
    taken = [sample for name, pool in pools.items() for sample in pool.first(quotas[name])]
    if len(taken) < (cap or sum(len(pool.samples) for pool in pools.values())):
        notes.warnings.append(
            f"Training has {len(_answered(taken)):,} samples: the surveys and --shards.* allow no "
            "more."
        )
    return taken


def _answered(samples: Iterable[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample.output is not None]


def _dealt(keys: Iterable[object], seed: int, data: DataSettings) -> dict[object, str]:
    ordered = sorted(set(keys), key=lambda key: draw(seed, key))
    return {key: side_at((rank + 0.5) / len(ordered), data) for rank, key in enumerate(ordered)}


def _sides(survey: Survey, surveys: Surveys, data: DataSettings, seed: int) -> Sides:
    schema = survey.schema
    rows = survey.counted
    linked = is_linked(survey, surveys.surveys)
    by_row = bool(schema.crossed_with) and data.split == "paper"
    is_keyed = data.partition == "keyed"
    if data.split_keys:
        files = [only_table(path, data) for path in data_paths(data)]
        key = split_keys(data)[files.index(Path(survey.path or ""))]
        by_key = is_keyed and schema.same_person
        names = (one.key if by_key else _as_at_its_site(one, survey) for one in rows)
        found = [keyed_side(key, name, data) for name in names]
    elif by_row and not linked:
        side_of_row = _dealt((one.answers for one in rows), seed, data)
        found = [side_of_row[one.answers] for one in rows]
    elif is_keyed:
        found = [side_at(draw(seed, "side", one.key), data) for one in rows]
    elif schema.same_person or (data.same_people and schema.id):
        # By the person's own draw and not their rank, which would differ between surveys.
        found = [side_at(draw(seed, one.person), data) for one in rows]
    else:
        side_of_person = _dealt((one.person for one in rows), seed, data)
        found = [side_of_person[one.person] for one in rows]

    crossed = [] if by_row else [survey.positions[name] for name in schema.crossed_with]
    halves = [tuple(one.answers[at] for at in crossed) for one in rows]
    side_of_half = _dealt(halves, seed, data)
    sides: Sides = {"train": [], "validation": [], "test": []}
    for respondent, side, half in zip(rows, found, halves, strict=True):
        if crossed and side_of_half[half] != side:
            surveys.notes.drop(f"rows of {survey.name} whose halves fall on different sides")
        else:
            sides[side].append(respondent)
    return sides


def _as_at_its_site(respondent: Respondent, survey: Survey) -> str:
    """There, a schema that several files share keeps its own name."""
    own_id = respondent.person.removeprefix(f"{survey.name}:")
    return own_id if own_id == respondent.person else f"{survey.known_as}:{own_id}"


def _named(surveys: Surveys, names: Sequence[str], option: str) -> list[str]:
    known = {column_key(name): name for name in surveys.sources}
    if unknown := [name for name in names if column_key(name) not in known]:
        raise InputError(
            f"{option}: no survey is called {unknown[0]!r}. "
            f"Choose from: {', '.join(surveys.sources)}."
        )
    return sorted({known[column_key(name)] for name in names})


def _evenly(sizes: Mapping[str, int], total: int | None) -> dict[str, int]:
    """The same number from each survey; larger ones make up what a small one lacks."""
    left = sum(sizes.values()) if total is None else total
    quotas: dict[str, int] = {}
    for name in sorted(sizes, key=sizes.__getitem__):
        share = apportion(left, [1] * (len(sizes) - len(quotas)))[-1]
        quotas[name] = min(sizes[name], share)
        left -= quotas[name]
    return quotas


def _drawn(pools: Mapping[str, Pool], names: Sequence[str], total: int | None) -> list[Sample]:
    quotas = _evenly({name: pools[name].size for name in names}, total)
    return _answered(sample for name in names for sample in pools[name].first(quotas[name]))


def _one_source_a_person(
    sides: Mapping[str, Sides], surveys: Surveys, data: DataSettings, seed: int
) -> dict[str, Sides]:
    """With one survey a client, a person who is in two surveys would be at two clients."""
    chosen = [survey for survey in surveys.surveys if survey.name in sides]
    surveys_of: dict[str, set[str]] = {}
    for survey in chosen:
        rows = sides[survey.name]["train"]
        if data.partition == "stratified":
            rows = [sample.respondent for sample in survey.samples(rows)]
        for one in rows:
            surveys_of.setdefault(one.person, set()).add(survey.name)
    home = {
        person: sorted(names)[int(draw(seed, "home", person) * len(names))]
        for person, names in surveys_of.items()
    }
    kept = {}
    for survey in chosen:
        rows = sides[survey.name]["train"]
        kept[survey.name] = {"train": [one for one in rows if home.get(one.person) == survey.name]}
        moved = survey.samples(one for one in rows if home.get(one.person) != survey.name)
        surveys.notes.drop("training samples of people whom another client holds", len(list(moved)))
    return kept
