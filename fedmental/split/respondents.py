"""Split surveys 70/10/20 by respondent, each survey on its own, and draw their samples."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedmental.config.settings import Config, DataSettings, as_list
from fedmental.errors import InputError
from fedmental.records.corpus import Notes
from fedmental.records.paths import data_paths, only_table
from fedmental.records.surveys.survey import Respondent, Sample, Survey, Surveys
from fedmental.records.table import column_key
from fedmental.split.keyed import keyed_side, side_at, split_keys
from fedmental.split.randomising import Randomised, randomise
from fedmental.split.shards import apportion, deal_shards, source_quotas

Pools = Mapping[str, list[Sample]]
"""Each survey's samples, in the order in which they are drawn."""


@dataclass(frozen=True)
class SurveySplit:
    """`shards` and `test_sets` hold positions in `train` and `test`."""

    train: list[Sample]
    validation: list[Sample]
    test: list[Sample]
    shards: list[list[int]]
    test_sets: dict[str, list[int]]
    train_pools: Pools
    randomised: Randomised | None

    def truthful(self, sample: Sample) -> Sample:
        """A training sample as it was before randomised response."""
        if not self.randomised:
            return sample
        return Sample(sample.topic, self.randomised.originals[sample.respondent.person])


def split_surveys(surveys: Surveys, config: Config) -> SurveySplit:
    """A survey's sides depend on the seed and its own rows, so settings and mixes are paired."""
    data, seed = config.data, config.seed
    pools: dict[str, dict[str, list[Sample]]] = {"train": {}, "validation": {}, "test": {}}
    sides = {survey.name: _sides(survey, surveys, data, seed) for survey in surveys.surveys}
    randomised = None
    if config.privacy.epsilon is not None:
        randomised = randomise(surveys, sides, config)
        for name, respondents in randomised.respondents.items():
            sides[name]["train"] = respondents
    for survey in surveys.surveys:
        for side, respondents in sides[survey.name].items():
            pools[side][survey.name] = sorted(
                survey.samples(respondents),
                key=lambda s: _draw(seed, s.topic.name, s.respondent.person, s.respondent.answers),
            )
    left_out = _named(surveys, as_list(data.left_out), "--data.left_out")
    trained = [name for name in surveys.sources if name not in left_out]
    if not trained:
        raise InputError("--data.left_out leaves no survey to train on. Add one to --data.path.")

    available: Pools = {name: pools["train"][name] for name in trained}
    if config.shards.sources == "one":
        available = _one_source_a_person(available, seed, surveys.notes)
    sizes = {name: len(pool) for name, pool in available.items()}
    quotas = source_quotas(sizes, data.train_samples, config.shards) or _evenly(
        sizes, data.train_samples
    )
    train = [sample for name in trained for sample in available[name][: quotas[name]]]
    if len(train) < (data.train_samples or sum(sizes.values())):
        surveys.notes.warnings.append(
            f"Training has {len(train):,} samples: the surveys and --shards.* allow no more."
        )
    validation = _drawn(pools["validation"], trained, data.validation_samples)
    test = _drawn(pools["test"], left_out or trained, data.test_samples)
    for side, samples in (("training", train), ("validation", validation), ("test", test)):
        if not samples:
            raise InputError(
                f"{', '.join(surveys.sources)}: no sample falls in the {side} split. Give more "
                "respondents who answered an outcome."
            )

    test_sets = {
        label: _drawn(pools["test"], _named(surveys, names, "--data.test_sets"), data.test_samples)
        for label, names in data.test_sets.items()
    }
    tested = list(dict.fromkeys([*test, *(s for samples in test_sets.values() for s in samples)]))
    position = {sample: at for at, sample in enumerate(tested)}
    shared = config.setting in ("federated", "split")
    return SurveySplit(
        train,
        validation,
        tested,
        deal_shards(train, config.shards) if shared else [],
        {label: [position[sample] for sample in samples] for label, samples in test_sets.items()},
        pools["train"],
        randomised,
    )


def _draw(seed: int, *key: object) -> float:
    return int.from_bytes(hashlib.sha256(repr((seed, *key)).encode()).digest()[:6]) / 2**48


def _dealt(keys: Iterable[object], seed: int) -> dict[object, str]:
    ordered = sorted(set(keys), key=lambda key: _draw(seed, key))
    return {key: side_at((rank + 0.5) / len(ordered)) for rank, key in enumerate(ordered)}


def _sides(
    survey: Survey, surveys: Surveys, data: DataSettings, seed: int
) -> dict[str, list[Respondent]]:
    schema, rows = survey.schema, survey.distinct
    groups = [s.schema.same_person.group for s in surveys.surveys if s.schema.same_person]
    linked = schema.same_person is not None and groups.count(schema.same_person.group) > 1
    by_row = bool(schema.crossed_with) and data.split == "paper"
    if keys := split_keys(data):
        key = keys[[only_table(path).name for path in data_paths(data)].index(survey.file)]
        found = [keyed_side(key, one.person) for one in rows]
    elif by_row and not linked:
        side_of_row = _dealt((one.answers for one in rows), seed)
        found = [side_of_row[one.answers] for one in rows]
    elif schema.same_person:
        # By the person's own draw and not their rank, which would differ between surveys.
        found = [side_at(_draw(seed, one.person)) for one in rows]
    else:
        side_of_person = _dealt((one.person for one in rows), seed)
        found = [side_of_person[one.person] for one in rows]

    crossed = [] if by_row else [survey.positions[name] for name in schema.crossed_with]
    halves = [tuple(one.answers[at] for at in crossed) for one in rows]
    side_of_half = _dealt(halves, seed)
    sides: dict[str, list[Respondent]] = {"train": [], "validation": [], "test": []}
    for respondent, side, half in zip(rows, found, halves, strict=True):
        if crossed and side_of_half[half] != side:
            surveys.notes.drop(f"rows of {survey.name} whose halves fall on different sides")
        else:
            sides[side].append(respondent)
    return sides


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


def _drawn(pools: Pools, names: Sequence[str], total: int | None) -> list[Sample]:
    quotas = _evenly({name: len(pools[name]) for name in names}, total)
    return [sample for name in names for sample in pools[name][: quotas[name]]]


def _one_source_a_person(pools: Pools, seed: int, notes: Notes) -> Pools:
    """With one survey a client, a person who is in two surveys would be at two clients."""
    surveys_of: dict[str, set[str]] = {}
    for name, pool in pools.items():
        for sample in pool:
            surveys_of.setdefault(sample.respondent.person, set()).add(name)
    home = {
        person: sorted(names)[int(_draw(seed, "home", person) * len(names))]
        for person, names in surveys_of.items()
    }
    kept = {
        name: [sample for sample in pool if home[sample.respondent.person] == name]
        for name, pool in pools.items()
    }
    moved = sum(map(len, pools.values())) - sum(map(len, kept.values()))
    notes.drop("training samples of people whom another client holds", moved)
    return kept
