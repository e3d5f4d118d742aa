"""Choose the samples that train under a cap, and share them among clients."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter

from fedmental.config.settings import ShardSettings
from fedmental.data.partition import draw
from fedmental.data.surveys.survey import Respondent, Sample, Survey
from fedmental.errors import InputError


@dataclass(frozen=True)
class Pool:
    """A cap of k takes the samples in the first k of `size` places. A place may be empty."""

    samples: list[Sample]
    places: Sequence[int]
    size: int

    def first(self, count: int) -> list[Sample]:
        """Return the samples in the first `count` places."""
        return self.samples[: bisect_left(self.places, count)]


def shuffled_pool(survey: Survey, respondents: Sequence[Respondent], seed: int) -> Pool:
    """Order the answered samples for the stratified partition. Answers decide the order."""

    def place(sample: Sample) -> float:
        return draw(seed, sample.topic.name, sample.respondent.person, sample.respondent.answers)

    samples = sorted(survey.samples(respondents), key=place)
    return Pool(samples, range(len(samples)), len(samples))


def keyed_pool(
    survey: Survey, respondents: Sequence[Respondent], seed: int, whole_people: bool = False
) -> Pool:
    """Everybody has a place for each outcome, answered or not, so a blank lets nobody else in.

    All first rows come before anyone's second, so one person's many rows push nobody out.
    With `whole_people`, a person's rows share their places instead.
    """

    def order(one: Respondent) -> tuple[float, str]:
        return draw(seed, "order", one.key), one.id if survey.keeps_duplicates else one.person

    rows_of: dict[str, list[Respondent]] = {}
    for respondent in sorted(respondents, key=order):
        rows_of.setdefault(respondent.person, []).append(respondent)

    outcomes = len(survey.topics)
    layer = len(rows_of) * outcomes
    placed = []
    for rank, rows in enumerate(rows_of.values()):
        rows.sort(key=lambda row: draw(seed, "row", row.person, row.answers))
        for depth, row in enumerate(rows):
            first = rank * outcomes if whole_people else depth * layer + rank * outcomes
            placed += [(first + at, Sample(topic, row)) for at, topic in enumerate(survey.topics)]
    placed.sort(key=itemgetter(0))
    layers = 1 if whole_people else max(map(len, rows_of.values()), default=0)
    return Pool([sample for _, sample in placed], [place for place, _ in placed], layer * layers)


_DOMINANT_SHARE = 0.6


def client_shares(settings: ShardSettings) -> list[float]:
    """Return each client's share of the training samples."""
    others = settings.clients - 1
    weights = {
        "equal": [1.0] * settings.clients,
        "power-law": [1 / rank for rank in range(1, settings.clients + 1)],
        "dominant": [_DOMINANT_SHARE, *[(1 - _DOMINANT_SHARE) / max(others, 1)] * others],
    }[settings.volume]
    return [weight / sum(weights) for weight in weights]


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers that sum to `total`, by largest remainder."""
    exact = [total * weight / sum(weights) for weight in weights]
    counts = [int(share) for share in exact]
    by_remainder = sorted(range(len(exact)), key=lambda at: counts[at] - exact[at])
    for at in by_remainder[: total - sum(counts)]:
        counts[at] += 1
    return counts


def _shares_by_source(names: Sequence[str], settings: ShardSettings) -> dict[str, dict[int, float]]:
    shares = dict(enumerate(client_shares(settings)))
    if settings.sources == "mixed":
        return dict.fromkeys(names, shares)
    if settings.clients < len(names):
        raise InputError(
            f"--shards.clients is {settings.clients}; with one survey a client it must be at "
            f"least {len(names)}."
        )
    return {
        name: {client: share for client, share in shares.items() if client % len(names) == at}
        for at, name in enumerate(names)
    }


def source_quotas(
    sizes: Mapping[str, int], total: int | None, settings: ShardSettings
) -> dict[str, int] | None:
    """With one survey a client, the clients' volumes decide how much of each survey is used."""
    if settings.sources == "mixed":
        return None
    shares = {n: sum(s.values()) for n, s in _shares_by_source(list(sizes), settings).items()}
    most = int(min(sizes[name] / share for name, share in shares.items()))
    counts = apportion(min(most, total or most), list(shares.values()))
    return dict(zip(shares, counts, strict=True))


def deal_shards(samples: Sequence[Sample], settings: ShardSettings) -> list[list[int]]:
    """Each client's positions among the answered `samples`.

    Unanswered ones are dealt too, so that one person's blank moves nobody to another client.
    """
    sources = [sample.topic.survey.name for sample in samples]
    totals = Counter(sources)
    wanted = {
        name: {client: totals[name] * s / sum(shares.values()) for client, s in shares.items()}
        for name, shares in _shares_by_source(list(totals), settings).items()
    }
    people: dict[str, list[int]] = {}
    for at, sample in enumerate(samples):
        people.setdefault(sample.respondent.person, []).append(at)

    held_by: list[list[list[int]]] = [[] for _ in range(settings.clients)]
    for positions in sorted(people.values(), key=len, reverse=True):
        held = Counter(sources[at] for at in positions)
        client = max(
            wanted[sources[positions[0]]],
            key=lambda one: sum(wanted[name][one] * count for name, count in held.items()),
        )
        held_by[client].append(positions)
        for name, count in held.items():
            wanted[name][client] -= count
    for clients in wanted.values():
        _fill_empty([held_by[client] for client in clients])

    shards = [[at for positions in own for at in positions] for own in held_by]
    answered = [at for at, sample in enumerate(samples) if sample.output is not None]
    position = {at: place for place, at in enumerate(answered)}
    shards = [[position[at] for at in shard if at in position] for shard in shards]
    if not all(shards):
        raise InputError(
            f"{len(answered)} training samples leave one of {settings.clients} clients with none. "
            "Lower --shards.clients, or raise --data.train_samples."
        )
    return shards


def _fill_empty(clients: list[list[list[int]]]) -> None:
    """A share can be less than one person's samples. The largest client then gives one up."""
    for own in clients:
        largest = max(clients, key=len)
        if not own and len(largest) > 1:
            own.append(largest.pop())
