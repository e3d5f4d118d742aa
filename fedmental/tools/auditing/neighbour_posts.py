"""How far one user's posts, label or absence move a private run's sums."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedmental.config.settings import Config
from fedmental.data.corpus import Corpus, User
from fedmental.data.posts.loading import load_corpus
from fedmental.data.posts.partition import Split, split_users
from fedmental.errors import InputError, TrainingError
from fedmental.features.examples import Examples
from fedmental.features.posts import user_featuriser
from fedmental.tools.auditing.neighbour_files import Person, PostsChange, PostsCopy, unlike_the_run
from fedmental.tools.auditing.neighbour_releases import (
    affected_first,
    cohort_ratio,
    first_and_last_releases,
    miscount_ratio,
)
from fedmental.tools.auditing.replay import PlannedTask

# The users in a cohort, and the rounds before the last. Training an encoder is slow.
_COHORT, _FIRST_ROUNDS = 24, 2
_ENCODER_COHORT, _ENCODER_FIRST_ROUNDS = 6, 1

# Far from any real history, so that the update is likely to reach the clip norm.
_STRANGE_POSTS = ("i " * 400, "never nothing hopeless " * 100, "zq")


@dataclass(frozen=True)
class _File:
    """One copy, as read and split. `train` is in the order of training."""

    config: Config
    corpus: Corpus
    train: dict[Person, User]
    validation: dict[Person, User]
    test: dict[Person, User]

    def cohort(self, people: set[Person], changed: Person) -> tuple[Examples, list[Person]]:
        """Those of the people who train here. Features fitted on the changed one would show."""
        present = [person for person in self.train if person in people]
        users = [self.train[person] for person in present]
        held_out = [side[changed] for side in (self.validation, self.test) if changed in side]
        return user_featuriser(self.corpus, (*users, *held_out), self.config)(users), present


class PostsNeighbours:
    """The number of users and their ids are public, so a changed user is matched by id."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config = config
        task = PlannedTask(config)
        assert task.plan is not None
        self._clip_norm = task.plan.clip_norm
        self._copy = PostsCopy(config.data, task.data.records, folder)
        self._original = self._read(None)
        if _sides(self._original) != _sides(self._file(config, task.data.records, task.data.split)):
            raise unlike_the_run(task.data.records.sources)
        is_encoder = config.features.kind == "tokens"
        self._cohort_size = _ENCODER_COHORT if is_encoder else _COHORT
        first = _ENCODER_FIRST_ROUNDS if is_encoder else _FIRST_ROUNDS
        self._releases = first_and_last_releases(task, config, first, self._cohort_size)

    @property
    def users(self) -> dict[Person, User]:
        """Those on any side, training users first."""
        return self._original.train | self._original.validation | self._original.test

    def changes(self) -> list[PostsChange]:
        generator = random.Random(self._config.seed)
        original, users = self._original, self.users

        def unlike(person: Person) -> User:
            own = users[person]
            others = [user for user in original.corpus.users if user.label != own.label]
            # Another file's label may mean nothing in this one.
            same_file = [user for user in others if user.source == own.source]
            return generator.choice(same_file or others)

        # Whatever passes from one user to the next, or goes by position, starts with the first.
        first = next(iter(original.train))
        relabelled, rewritten = generator.choices(list(original.train), k=2)
        changes = [
            PostsChange(first, _STRANGE_POSTS, unlike(first).level),
            PostsChange(relabelled, level=unlike(relabelled).level),
            PostsChange(rewritten, unlike(rewritten).posts),
        ]
        for side in (original.validation, original.test):
            person = generator.choice(list(side))
            other = unlike(person)
            changes.append(PostsChange(person, other.posts, other.level))
        # Rows without ids would be renumbered, and a cap would take somebody else instead.
        is_capped = len(original.train) == self._config.data.train_samples
        if self._copy.has_ids[first[0]] and not (is_capped or self._config.sites.train_people):
            changes.append(PostsChange(first, removed=True))
        return changes

    def ratio(self, change: PostsChange) -> float | None:
        original, person = self._original, change.person
        try:
            changed = self._read(change)
        except InputError:
            return None
        if changed.corpus.classes != original.corpus.classes:  # They are public.
            return None
        old = {one: _content(user) for one, user in original.train.items()}
        new = {one: _content(user) for one, user in changed.train.items()}
        people = affected_first(old, new, person, self._cohort_size)
        before = original.cohort(people, person)
        after = changed.cohort(people, person)
        try:
            ratios = [
                cohort_ratio(release, person, before, after, self._clip_norm)
                for release in self._releases
            ]
        except TrainingError:  # The round fails, and releases nothing.
            return None
        return max(*ratios, miscount_ratio(len(old), len(new), change.removed and person in old))

    def _read(self, change: PostsChange | None) -> _File:
        with self._copy.written(change) as data:
            corpus = load_corpus(data)
        split = split_users(corpus, data, self._config.seed, self._config.sites)
        return self._file(replace(self._config, data=data), corpus, split)

    def _file(self, config: Config, corpus: Corpus, split: Split) -> _File:
        def by_person(users: Sequence[User]) -> dict[Person, User]:
            return {self._copy.person(user, corpus): user for user in users}

        sides = map(by_person, (split.train, split.validation, split.test))
        return _File(config, corpus, *sides)


def _content(user: User | None) -> object:
    return user and (user.posts, user.label)


def _sides(file: _File) -> list[list[object]]:
    sides = (file.train, file.validation, file.test)
    return [[(person, _content(user)) for person, user in side.items()] for side in sides]
