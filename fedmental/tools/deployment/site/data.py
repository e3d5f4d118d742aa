"""A site's data set for one study, without the people who withdrew."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from lightning import LightningModule

from fedmental.config.settings import Config, DataSettings, as_list
from fedmental.data.people import comparable_id
from fedmental.data.surveys.survey import Survey
from fedmental.features.examples import Examples, Outcome
from fedmental.features.prepared import SIDES, Prepared
from fedmental.metrics.answering import predict_examples, weighted_loss
from fedmental.privacy.mechanism import mechanism_of
from fedmental.runs.task import LocalTask
from fedmental.tools.deployment.confusion_counts import packed_counts
from fedmental.tools.deployment.credentials import POLICY
from fedmental.tools.deployment.policy import Refused, RefusedInPrivate, Site
from fedmental.tools.deployment.protocol import Study
from fedmental.tools.deployment.site.budget import exact_fault
from fedmental.training.components import build_model
from fedmental.training.federated.local import LocalTrainer
from fedmental.training.state import set_weights, trainable
from strategies.randomness import Vector
from strategies.weights import NDArrays

Value = TypeVar("Value")

_latest: dict[tuple[Path, str], tuple[object, Any]] = {}


def remembered(site: Site, kind: str, key: object, make: Callable[[], Value]) -> Value:
    """Return `make()`, reusing the last result until `key` or one of the site's files changes."""
    data = site.own_data()
    files = map(Path, [data["path"], data["split_keys"], *as_list(data.get("schema"))])
    stamps = [(one.stat().st_mtime_ns, one.stat().st_size) for one in files if one.exists()]
    place = site.folder, kind
    if place not in _latest or _latest[place][0] != (key, stamps):
        _latest.pop(place, None)  # So that the old and the new are never both in memory.
        _latest[place] = (key, stamps), make()
    return _latest[place][1]


def remembered_reading(
    site: Site, settings: DataSettings, read: Callable[[DataSettings], Value]
) -> Value:
    """Read the site's file, unless it was read with these settings and is unchanged."""
    return remembered(site, "reading", (read, settings), lambda: read(settings))


def forget(site: Site) -> None:
    """Free what is held in memory for a site."""
    for place in [place for place in _latest if place[0] == site.folder]:
        del _latest[place]


def left_out(site: Site, ids_in_data: set[str]) -> set[str]:
    """The ids to leave out, however the data spells them."""
    withdrawn, removed = set(site.policy.withdrawn), set(site.policy.already_removed)
    if unmatched := withdrawn - removed - ids_in_data:
        raise RefusedInPrivate(
            "an id in its policy's `withdrawn` matches nobody.",
            f"{site.folder / POLICY}, withdrawn: nobody in the data has the id "
            f"{', '.join(map(repr, sorted(unmatched)))}. Correct it, or if their rows are gone or "
            "unusable, list it under `already_removed`.",
        )
    gone = set(map(comparable_id, withdrawn | removed))
    return {one for one in ids_in_data if comparable_id(one) in gone} if gone else set()


def left_out_of_survey(site: Site, survey: Survey) -> set[str]:
    """Return the ids of the respondents who withdrew."""
    if not survey.schema.id:
        # Row numbers are not ids: one that was removed is now somebody else's.
        if set(site.policy.withdrawn) - set(site.policy.already_removed):
            raise Refused("The policy lists withdrawn people, but the schema has no `id`. Add it.")
        return set()
    return left_out(site, {one.id for one in (*survey.respondents, *survey.silent)})


def undeclared(site: Site, config: Config, what: str) -> Refused:
    """The refusal to tell others labels or a schema that were read from the site's data."""
    fault = (
        f"its {what} not declared public, and could give one of its people away. Have the site "
        "read the lists with `fedmental declare` on its folder, and then add --confirm."
    )
    if config.privacy.epsilon is None and not site.policy.serves_exact:
        fault += f" Also, {exact_fault(site.policy)}"
    return Refused(fault)


@dataclass(frozen=True)
class Trainees:
    """`speakers` is how many of each client's people an option has not silenced.

    Where each is one person, a made-up one comes last in `clients`.
    """

    clients: Examples
    speakers: Sequence[int]


class Holdings(ABC):
    """A site's data set for one study.

    Attributes:
        hosted: The ids behind each client.
        held_out: The ids of those who are scored on each side.
        rows: Each side's rows, without the silent. A table or a regression has no sides.
        outcomes: Those that this site's people have.
        unbounded_sums: How many sums with no bound, such as the loss, follow the confusion counts.
        variant: Tells this study's replies from those of another with the same recipe.
        own_survey: The entry of `result.json` that names this site's survey.
    """

    hosted: list[list[str]]
    held_out: dict[str, list[str]]
    outcomes: list[Outcome]
    unbounded_sums: int
    variant: str
    may_be_silent = False

    def __init__(self, site: Site, config: Config, study: Study) -> None:
        self.site = site
        self.config = config
        self.study = study
        self.rows: dict[str, Any] = {}
        self.own_survey: dict[str, str] = {}
        self._scored_examples: dict[str, Examples] = {}

    @property
    @abstractmethod
    def model_arguments(self) -> dict[str, Any]: ...

    @property
    @abstractmethod
    def trainees(self) -> Trainees:
        """Where respondents are randomised or synthetic, this is the release that is charged."""

    def examples_of(self, rows: Any) -> Examples:
        """Featurise some of `rows`."""
        raise NotImplementedError

    def prepared(self, config: Config) -> Prepared:
        """Prepare `rows` as a run's data."""
        raise NotImplementedError

    def confusion_counts(
        self, side: str, model: LightningModule, class_weights: list[float] | None
    ) -> Vector:
        """Count the model's answers for one split's rows, or send zeros if its people are too few.

        The loss is weighted by class, as in training. Unless evaluation is exact, a person's
        counts add up to at most 1.
        """
        if side not in self.rows:
            raise Refused("the request is malformed.")
        policy, rows = self.site.policy, self.rows[side]
        rows_of = Counter(row.person for row in rows)
        fewest = (policy.fewest_people or 1) if policy.exact_evaluation else 1
        if not self.scored(side) or len(rows_of) < fewest:
            return packed_counts([], self.outcomes)
        if side not in self._scored_examples:
            self._scored_examples[side] = self.examples_of(rows)
        examples = self._scored_examples[side]
        predictions = predict_examples(model, examples, self.outcomes, self.config, {})
        if not policy.exact_evaluation:  # The noise covers a total of 1 from each person.
            shares = np.array([1 / rows_of[row.person] for row in rows])
            predictions = [
                one.with_columns(weight=shares[one.columns["row"]]) for one in predictions
            ]
        if not len(examples.labels):  # A language model has no classes.
            return packed_counts(predictions, self.outcomes)
        loss, _ = weighted_loss(predictions, examples.labels, class_weights)
        return packed_counts(predictions, self.outcomes, loss)

    def own_task(self, config: Config) -> LocalTask | None:
        """For a run on this site's people alone. None if a side has nobody."""
        return LocalTask(config, self.prepared(config)) if all(map(self.rows.get, SIDES)) else None

    def draw_charge(self) -> Any:
        """What `trainees` will charge for. None if it releases nothing, or already has."""
        return None

    @property
    def is_drawn(self) -> bool:
        return mechanism_of(self.config).replaces_answers

    def scored(self, side: str) -> list[str]:
        """Nobody, if the side has fewer people than the policy allows in a sum."""
        people = self.held_out[side]
        return people if len(people) >= (self.site.policy.fewest_people or 1) else []

    @cached_property
    def trainer(self) -> LocalTrainer:
        return LocalTrainer(build_model(self.config, self.model_arguments), self.config)

    @cached_property
    def _model(self) -> LightningModule:
        """Apart from the trainer's, which holds whatever its last user left in it."""
        return build_model(self.config, self.model_arguments)

    def check_weights(self, weights: NDArrays) -> None:
        if [tuple(one.shape) for one in trainable(self._model)] != [one.shape for one in weights]:
            raise Refused("the weights do not have the model's shape.")
        if not all(np.isfinite(array).all() for array in weights):
            raise Refused("the weights are not finite.")

    def model_with(self, weights: NDArrays) -> LightningModule:
        self.check_weights(weights)
        set_weights(self._model, weights)
        return self._model
