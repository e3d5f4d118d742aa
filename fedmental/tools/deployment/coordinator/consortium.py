"""A federated run's sites, as the coordinator reaches them: who is there, and who will serve."""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, MutableMapping
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from flwr.app import Message

from fedmental.config.settings import Config
from fedmental.data.surveys.schema import Schema
from fedmental.errors import InputError, TrainingError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.folder import RESULT
from fedmental.tools.deployment.coordinator.records import (
    run_name,
    store_descriptions,
    stored_descriptions,
)
from fedmental.tools.deployment.gate import too_late, version_fault
from fedmental.tools.deployment.protocol import (
    BODY,
    CHECK,
    CLASS_COUNTS,
    CLASS_WEIGHTS,
    FINISH,
    LEAVE,
    STUDY,
    WITHHOLD_LOSS,
    Body,
    Description,
    Ending,
    Malformed,
    Plan,
    Rounds,
    Study,
    Verdict,
)
from fedmental.tools.deployment.transport.queries import Replies, ask, ask_properties, intercepting
from fedmental.training.federated.grids import (
    CanSpare,
    ServerMain,
    SiteGrid,
    is_absence,
    server_context,
)
from fedmental.training.federated.server import can_skip
from strategies import FedAvg
from strategies.randomness import Vector
from strategies.weights import NDArrays


def plans_of(
    strategy: FedAvg,
    last_round: int,
    clients: Mapping[str, int],
    suit: Callable[[MutableMapping[str, Any]], None],
) -> dict[str, Plan]:
    """Return, for each site, everything that it will be asked for up to `last_round`.

    `clients` has each site's number of them. `suit` edits a request as it would be sent.
    """
    coming = strategy.rounds_done + 1
    alike: dict[str, tuple[dict[str, Any], list[Any]]] = {}
    for number in range(coming, last_round + 1):
        request = strategy.as_planned(strategy.instructions(number, ()), number, ()).to_config()
        suit(request)
        del request["users"]
        kind = repr(request | {"round": number == coming})
        alike.setdefault(kind, (request, []))[1].append(strategy.cohort(number))

    quorum = strategy.secure_sum.quorum if strategy.secure_sum else None
    plans = {}
    for (name, count), stop in zip(clients.items(), accumulate(clients.values()), strict=True):
        hosted = range(stop - count, stop)
        plans[name] = Plan(
            rounds=[_at_site(request, cohorts, hosted) for request, cohorts in alike.values()],
            quorum=(quorum.nodes, quorum.survivors) if quorum else None,
            skips_if_paid=can_skip(strategy, coming),
        )
    return plans


def _at_site(request: dict[str, Any], cohorts: list[Any], hosted: range) -> Rounds:
    rows = [one[(one >= hosted.start) & (one < hosted.stop)] - hosted.start for one in cohorts]
    sizes = [len(own) for own in rows if len(own)]
    return Rounds(
        instructions=request | {"first_user": hosted.start, "hosted": len(hosted)},
        times=np.bincount(np.concatenate(rows), minlength=len(hosted)).tolist(),
        fewest=min(sizes, default=0),
        most=max(sizes, default=0),
    )


log = logging.getLogger(__name__)

Told = TypeVar("Told", bound=Body)

_LATECOMERS_SECONDS = 20  # A resumed run waits this long for sites that it could do without.
_FAREWELL_SECONDS = 10


class Consortium:
    """The sites of one run. `told` has their descriptions, by name. Set `study` before use."""

    def __init__(
        self, config: Config, grid: SiteGrid, out: Path | None, turned_away: Mapping[str, str]
    ) -> None:
        self._config = config
        self._grid = grid
        self._out = out
        self._missed: dict[str, set[str]] = defaultdict(set)
        self._unscored: dict[str, str] = {}
        self._strategy: FedAvg | None = None
        self.run = run_name(out, config)
        self.study = Study()
        self.told = stored_descriptions(out)
        self._is_resumed = bool(self.told)
        self._hear_descriptions(turned_away)

    @property
    def clients(self) -> dict[str, int]:
        """Each site's number of clients."""
        is_client = self.study.site_is_client
        return {name: 1 if is_client else own.people for name, own in self.told.items()}

    @property
    def roster(self) -> dict[str, int]:
        """Each node's number of clients, by Flower's id."""
        node_of = {name: str(node) for node, name in self._grid.names.items()}
        return {node_of[name]: count for name, count in self.clients.items()}

    @property
    def schemas(self) -> list[Schema]:
        """Each survey site's schema, which has the site's name."""
        schemas = [own.survey for own in self.told.values() if own.survey]
        if [schema.name for schema in schemas] != list(self.told):
            raise TrainingError("A site did not tell its schema.")
        return schemas

    @property
    def warnings(self) -> list[str]:
        """Which sites missed rounds or were not scored."""
        missed = self._missed.items()
        return [
            *(f"The site {name} was left out of {len(own)} round(s)." for name, own in missed),
            *self._unscored.values(),
        ]

    def _hear_descriptions(self, turned_away: Mapping[str, str]) -> None:
        grid = self._grid
        patience_ends = time.monotonic() + _LATECOMERS_SECONDS
        is_finished = self._out is not None and (self._out / RESULT).exists()

        def can_spare(asked: Collection[int], missing: Collection[int]) -> bool:
            if {grid.names[node] for node in missing} <= turned_away.keys():
                return True
            if not self._is_resumed or time.monotonic() < patience_ends:
                return False
            return len(missing) < len(asked) if is_finished else self._is_within_share(missing)

        in_the_clear = self._config.privacy.epsilon is None and not self._config.is_masked
        grid.can_spare = can_spare
        replies = ask_properties(grid, {CLASS_COUNTS: self.run.text() if in_the_clear else ""})
        fresh = _read(Description, replies)
        faults = [*turned_away.values(), *replies.refusals.values()]
        faults += [version_fault(name, own.version) for name, own in fresh.items()]
        late = [name for name in replies.missing if name not in turned_away]
        if late and not self._is_resumed:
            faults.append(too_late(late))
        if any(faults):
            raise (InputError if replies.refusals else TrainingError)(
                " ".join(filter(None, faults))
            )
        for name, own in fresh.items():
            if _basis(own) != _basis(self.told.get(name, own)):
                raise InputError(
                    f"{self._out}: the people, labels or schema of {name} have changed since the "
                    "run began. Have the site restore them, or change --out."
                )
        self.told = dict(sorted((self.told | fresh).items()))
        log.info("Joined: %s.", ", ".join(fresh) or "nobody")

    def _is_within_share(self, missing: Collection[int]) -> bool:
        """About whether training could go on without them."""
        config = self._config
        if config.is_masked:
            allowed = round(len(self.told) * config.aggregation.dropout_share, 9)
            return len(missing) <= math.floor(allowed)
        share = 0 if mechanism_of(config).noises_updates else config.federation.max_failed_share
        clients = self.clients
        lost = sum(clients[self._grid.names[node]] for node in missing)
        return lost <= share * sum(clients.values())

    def check(self, strategy: FedAvg, last_round: int) -> int:
        """Ask the sites whether they would serve the plan. Returns the last round paid for."""
        self._strategy = strategy
        plans = plans_of(strategy, last_round, self.clients, self._suit_to_sites)
        arrays = [*strategy.weights, *strategy.broadcast(strategy.rounds_done + 1)]
        replies = self._ask(
            CHECK,
            arrays,
            lambda name: {BODY: plans[name].text()},
            lambda asked, missing: self._is_resumed and self._is_within_share(missing),
        )
        if replies.refusals or (replies.missing and not self._is_resumed):
            message = " ".join([*replies.faults, "Nobody was charged for this."])
            raise (InputError if replies.refusals else TrainingError)(message)
        verdicts = _read(Verdict, replies)
        self._unscored = {
            name: f"The site {name} will not score the model: {own.unscored}"
            for name, own in verdicts.items()
            if own.unscored
        }
        scoring = [name for name, own in self.told.items() if own.counts["test"]]
        if self._unscored.keys() >= set(scoring) and not self.study.has_everybody:
            raise InputError(" ".join(self._unscored.values()))
        for warning in self._unscored.values():
            log.warning("Warning: %s", warning)
        log.info("%s would serve the whole plan.", ", ".join(verdicts))
        return max((own.paid_round for own in verdicts.values()), default=0)

    def serve(self, main: ServerMain) -> None:
        """Run the strategy's rounds over the sites."""
        assert self._out is not None
        store_descriptions(self._out, self.run, self.told)
        study = self.study.text()

        def edit(request: MutableMapping[str, Any]) -> None:
            self._suit_to_sites(request)
            request[STUDY] = study

        self._grid.can_spare = self._can_train_without
        with intercepting(self._grid, edit, self._note_absence):
            main(self._grid, server_context(self._grid))

    def _can_train_without(self, asked: Collection[int], missing: Collection[int]) -> bool:
        assert self._strategy is not None
        if self._strategy.secure_sum:
            return len(asked) - len(missing) >= self._strategy.secure_sum.quorum.survivors
        return self._strategy.can_spare(list(map(str, missing)))

    def _suit_to_sites(self, request: MutableMapping[str, Any]) -> None:
        """A simulation's clients are told a folder, which is no business of a site's."""
        request.pop("run", None)
        if request.get("rule"):
            request["run"] = self.run.id
        # Some sites' loss over all sites' people would be too low.
        if any(own.is_protected for own in self.told.values()):
            request[WITHHOLD_LOSS] = True

    def _note_absence(self, reply: Message) -> None:
        name = self._grid.names[reply.metadata.src_node_id]
        number = reply.metadata.group_id
        if reply.has_error() and number and number not in self._missed[name]:
            self._missed[name].add(number)
            cause = f"No answer from {name}." if is_absence(reply) else reply.error.reason
            log.warning("Round %s: %s", number, cause)

    def confusion_counts(
        self,
        sides: list[str],
        weights: NDArrays,
        class_weights: list[float] | None,
        size_at: Callable[[str], int],
    ) -> dict[str, dict[str, Vector]]:
        """Ask the sites to score a model, and return their counts by split and site.

        The test waits for everybody, since it is not made again.
        """
        request = {"sides": " ".join(sides)}
        if class_weights:
            request[CLASS_WEIGHTS] = json.dumps(class_weights)
        replies = self._ask(
            "evaluate",
            weights,
            lambda name: request,
            lambda asked, missing: "test" not in sides and self._is_within_share(missing),
        )
        if not replies.answers:
            raise TrainingError(" ".join([*replies.faults, "Start the sites, and give --resume."]))
        for name in sorted({*replies.missing, *replies.refusals} - self._unscored.keys()):
            cause = replies.refusals.get(name, f"No answer from {name}.")
            warning = f"{cause} Its people are not in the {sides[-1]} scores."
            log.warning("%s", warning)
            if "test" in sides:
                self._unscored[name] = warning
        found: dict[str, dict[str, Vector]] = {side: {} for side in sides}
        for name, answer in replies.answers.items():
            for side in sides:
                data = answer.get(side)
                is_sized = isinstance(data, bytes) and len(data) == 8 * size_at(name)
                if not (is_sized and np.isfinite(np.frombuffer(answer[side])).all()):
                    raise TrainingError(f"The site {name} sent malformed counts.")
                found[side][name] = np.frombuffer(answer[side])
        return found

    def hand_over(self, weights: NDArrays, ending: Ending) -> None:
        """Send every site the finished model and its privacy record."""
        replies = self._ask(FINISH, weights, lambda name: {BODY: ending.text()}, _anyone)
        if without := sorted({*replies.missing, *replies.refusals}):
            log.warning(
                "%s did not take the model this time. A site that lacks it can join a --resume of "
                "this run.",
                ", ".join(without),
            )

    def _ask(
        self, kind: str, arrays: NDArrays, config_of: Callable[[str], Any], can_spare: CanSpare
    ) -> Replies:
        study = {STUDY: self.study.text()}
        before, self._grid.can_spare = self._grid.can_spare, can_spare
        try:
            return ask(self._grid, kind, arrays, lambda name: config_of(name) | study)
        finally:
            self._grid.can_spare = before


def say_farewell(grid: SiteGrid) -> None:
    """Tell the sites that the run is over."""
    grid.can_spare = _anyone
    ask(grid, LEAVE, [], lambda name: {}, _FAREWELL_SECONDS)


def _basis(told: Description) -> tuple[Any, ...]:
    return told.people, told.labels, told.survey


def _anyone(asked: Collection[int], missing: Collection[int]) -> bool:
    return True


def _read(kind: type[Told], replies: Replies) -> dict[str, Told]:
    found = {}
    for name, answer in replies.answers.items():
        try:
            found[name] = kind.read(answer.get(BODY))
        except Malformed as error:
            raise TrainingError(version_fault(name, "another version")) from error
    return found
