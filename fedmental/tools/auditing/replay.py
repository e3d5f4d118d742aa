"""Train again as a run did, from its first step and without its runtime, for the attacks."""

from collections import deque
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from fedmental.config.settings import Config
from fedmental.features.examples import Examples
from fedmental.features.prepared import prepare
from fedmental.metrics.answering import logits_of
from fedmental.privacy.mechanism import mechanism_of
from fedmental.privacy.planning import node_count, noise_source, planned_rounds
from fedmental.runs.checkpoints import stored_draw
from fedmental.runs.task import LocalTask
from fedmental.training.federated.cohort import run_rounds, sum_updates
from fedmental.training.federated.local import LocalTrainer, Round
from fedmental.training.fit import Fit
from fedmental.training.state import get_weights, set_weights
from strategies import FedAvg, FixedSizeSampler, Instructions, Randomness, UpdateSum
from strategies.randomness import Vector
from strategies.sampling import Cohort
from strategies.secure_sum import unmasked_sum
from strategies.weights import NDArrays, flatten, unflatten


class PlannedTask(LocalTask):
    """An untrained task with its strategy and privacy plan, unless its clients are survey shards.

    `begun` is the folder of the run whose private answers it takes.
    """

    def __init__(self, config: Config, begun: Path | None = None) -> None:
        super().__init__(config, prepare(config, stored_draw(begun, config) if begun else None))
        is_planned = self.validation.is_plain or mechanism_of(config).trains_by_person
        fit = Fit(self) if is_planned else None
        self.strategy = fit.strategy if fit else None
        self.plan = fit.plan if fit else None


class Replay:
    """Starts from the run's first weights. It leaves the task's model and strategy as they are."""

    def __init__(self, task: PlannedTask, config: Config) -> None:
        # A pooled run has no local epochs, and a Trainer for each user would only be slower.
        epochs = config.federation.local_epochs if task.strategy else 1
        federation = replace(config.federation, local_epochs=epochs, client_loop="auto")
        config = replace(config, federation=federation)
        self._task = task
        self._config = config
        self._model = task.build_model()
        self._first_weights = get_weights(self._model)
        self._trainer = LocalTrainer(self._model, config)
        self._noise = noise_source(config)

    def cohorts(self, rounds: int | None) -> list[Cohort]:
        """Of the first `rounds`, or of all that were planned."""
        task, config = self._task, self._config
        assert task.strategy is not None
        plain = FixedSizeSampler(
            len(task.train), config.federation.fraction, Randomness(config.seed)
        )
        sampler = task.plan.sampler if task.plan else plain
        rounds = rounds or planned_rounds(config, task.strategy)
        return [sampler.cohort(number) for number in range(1, rounds + 1)]

    def send(
        self,
        weights: NDArrays,
        asked: Instructions,
        examples: Examples,
        strategy: FedAvg | None = None,
    ) -> UpdateSum:
        """A client rule gets the `strategy`'s broadcast, and finds no state of an earlier round."""
        strategy = strategy or self._task.strategy
        broadcast = strategy.broadcast(asked.round_number) if strategy else []
        return sum_updates(
            [*weights, *broadcast],
            replace(asked, extras=len(broadcast)),
            examples=examples,
            trainer=self._trainer,
            seed=self._config.seed,
            noise=self._noise,
        )

    def secure_sums(self, cohorts: Sequence[Cohort]) -> Iterator[Vector]:
        """What unmasking shows the server in each round: rounded, and with every node's noise."""
        strategy, train = deepcopy(self._task.strategy), self._task.train
        assert strategy is not None and strategy.secure_sum is not None
        nodes = node_count(self._config, len(train))
        firsts = [node * len(train) // nodes for node in range(nodes)]
        scale = strategy.secure_sum.scale

        def unmasked(number: int) -> UpdateSum:
            cohort, replies = cohorts[number - 1], []
            shares = np.split(cohort, np.searchsorted(cohort, firsts[1:]))
            for first, users in zip(firsts, shares, strict=True):
                asked = strategy.instructions(number, users.tolist())
                own = self.send(strategy.weights, asked, train, strategy)
                replies.append(own.to_masked_reply(asked, self._noise, first)[0][0])
            integers, weight, _, _ = unmasked_sum(np.mean(replies, axis=0), nodes)
            return UpdateSum(integers / scale, weight)

        numbers = tqdm(range(1, len(cohorts) + 1), "Replaying", delay=5, leave=False)
        return (summed.total for summed in run_rounds(strategy, numbers, unmasked))

    def reference_logits(self, people: Examples, chosen: list[int], steps: int) -> torch.Tensor:
        """For all `people`, from a model of those `chosen`, after so many rounds or epochs.

        Noise is left out, since it would only blur what is to be compared with.
        """
        if self._task.strategy:
            weights = self._federated_reference(people, chosen, steps)
        else:
            size = self._config.trainer.batch_size
            batches = [people[chosen[at : at + size]] for at in range(0, len(chosen), size)]
            moved = self._pooled_update(self._first_weights, batches * steps, 0.0)
            weights = unflatten(flatten(self._first_weights) + moved, self._first_weights)
        set_weights(self._model, weights)
        return logits_of(self._model, people.inputs, self._config.trainer)

    def _federated_reference(self, people: Examples, chosen: list[int], rounds: int) -> NDArrays:
        strategy, batch = deepcopy(self._task.strategy), people[chosen]
        assert strategy is not None

        def sum_of(number: int) -> UpdateSum:
            asked = replace(strategy.instructions(number, chosen), noise_std=0.0)
            if asked.client_rule:
                total = self.send(strategy.weights, asked, people, strategy).total
                return UpdateSum(total, len(chosen))
            # For one step of SGD, this is the mean of the users' updates, at far less cost.
            return UpdateSum(self._pooled_update(strategy.weights, [batch], asked.proximal_mu), 1)

        deque(run_rounds(strategy, range(1, rounds + 1), sum_of, noised=False), maxlen=0)
        return strategy.weights

    def _pooled_update(self, weights: NDArrays, batches: list[Any], mu: float) -> Vector:
        start = [torch.tensor(array) for array in weights]
        round_ = Round(start, Instructions(1, (), proximal_mu=mu), int)
        nothing = np.zeros(sum(array.size for array in weights))
        return self._trainer.corrected(round_, batches, self._config.seed, nothing).update
