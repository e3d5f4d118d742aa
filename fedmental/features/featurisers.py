"""Run the user's own featuriser, and check that it carries nothing from person to person.

This catches accidents, such as a vocabulary in a class attribute or a global. It is no sandbox.
"""

import numbers
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from fedmental.config.sections import Component
from fedmental.config.settings import FeatureSettings
from fedmental.data.readers import build, quoting_nothing
from fedmental.errors import InputError

Container = dict[Any, Any] | list[Any] | set[Any]

_MOST_CHECKED = 200
_ROUNDING = 1e-5  # Of the vector's largest number. A GPU does not repeat itself exactly.

Texts = Sequence[str]


class Featuriser(Protocol):
    """Your own features. Name the class with `--features.class_path`.

    It is shown one person at a time and no label, so nothing can be fitted across people. The same
    texts must always give the same vector, whoever came before: this is checked.

    It may have `feature_blocks`, a list of sizes that add up to `num_features`. `CentredClassifier`
    then scales each block on its own.
    """

    num_features: int

    def __call__(self, texts: Sequence[str]) -> ArrayLike:
        """Return `num_features` finite numbers for a user's posts or a respondent's answers.

        Only visible answers are given, each as "wording: answer". With `--features.kind sequence`,
        `texts` is one post.
        """
        ...


@dataclass(frozen=True)
class Vectors:
    """Dense inputs, with one row for each user."""

    vectors: torch.Tensor
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def model_arguments(self) -> dict[str, Any]:
        """The arguments that a model needs to read these inputs."""
        return {"num_features": self.vectors.shape[1]} | self.arguments

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, users: Sequence[int]) -> torch.Tensor:
        """Return these users' rows."""
        return self.vectors[list(users)]


def own_vectors(people: Sequence[Texts], settings: FeatureSettings) -> torch.Tensor:
    """Run the user's featuriser on each person's texts, and return a row a person.

    Raises InputError if a person's vector is not the same when it is computed again.
    """
    name = str(settings.class_path)
    featuriser = build_featuriser(settings)
    shared = SharedState(type(featuriser))
    vectors = np.empty((len(people), featuriser.num_features), np.float32)
    for row, texts in enumerate(people):
        vectors[row] = _vector(featuriser, texts, vectors.shape[1], name)
    with shared.as_in_a_new_process():
        _check_repeats(people, vectors, settings)
    return torch.from_numpy(vectors)


def build_featuriser(settings: FeatureSettings) -> Featuriser:
    """Instantiate `--features.class_path`, and check that it is a featuriser."""
    name = str(settings.class_path)
    featuriser = build(Component(name, settings.init_args), "features.class_path")
    size = getattr(featuriser, "num_features", None)
    if not (callable(featuriser) and isinstance(size, numbers.Integral) and int(size) > 0):
        raise InputError(
            f"--features.class_path: {name} is not a featuriser. Give it a whole `num_features` "
            "above 0, and `__call__(texts)`, which returns that many numbers."
        )
    return featuriser


def own_arguments(settings: FeatureSettings) -> dict[str, Any]:
    """Return the model arguments that the user's featuriser declares."""
    featuriser = build_featuriser(settings)
    size, blocks = int(featuriser.num_features), getattr(featuriser, "feature_blocks", None)
    if blocks is None:
        return {"num_features": size}
    is_sound = isinstance(blocks, list | tuple) and all(
        isinstance(n, numbers.Integral) and int(n) > 0 for n in blocks
    )
    if not is_sound or sum(blocks) != size:
        raise InputError(
            f"{settings.class_path}: its `feature_blocks` must be a list of sizes above 0 that add "
            f"up to `num_features`, which is {size}."
        )
    return {"num_features": size, "feature_blocks": list(map(int, blocks))}


def _check_repeats(
    people: Sequence[Texts], vectors: NDArray[Any], settings: FeatureSettings
) -> None:
    """Recompute some vectors, and raise InputError if any differs.

    It goes backwards and uses a new instance, so that each person follows other people than before.
    """
    name = str(settings.class_path)
    fresh = build_featuriser(settings)
    for row in np.linspace(len(people) - 1, 0, min(len(people), _MOST_CHECKED)).astype(int):
        again = _vector(fresh, people[row], vectors.shape[1], name)
        if np.abs(again - vectors[row]).max() > _ROUNDING * np.abs(again).max():
            raise InputError(
                f"{name}: gave one person two different vectors, which would void an epsilon and "
                "break `predict`. It must keep nothing from one person to the next, such as a "
                "growing vocabulary, and use no random numbers. Fix a vocabulary beforehand, or "
                "hash with zlib.crc32: Python's `hash` differs in every process."
            )


def _vector(featuriser: Featuriser, texts: Texts, size: int, name: str) -> NDArray[Any]:
    """Call the featuriser on one person, and check the vector's shape and that it is finite."""
    with quoting_nothing(f"{name}:", "It must take any list of texts, also empty ones"):
        given: Any = featuriser(list(texts))
    vector = _as_array(given)
    if vector is None or vector.shape != (size,):
        found = "no array of numbers" if vector is None else f"the shape {vector.shape}"
        raise InputError(
            f"{name}: gave {found}. It must return one vector of `num_features` ({size}) numbers "
            "for all of a person's texts."
        )
    if not np.isfinite(vector).all():
        raise InputError(
            f"{name}: gave a number that is NaN, infinite or too large for float32. Check what it "
            "does with empty texts."
        )
    return vector


def _as_array(given: Any) -> NDArray[Any] | None:
    """Convert a tensor, sparse row or sequence to float32. Returns None unless it is numeric."""
    if isinstance(given, torch.Tensor):
        given = given.detach().cpu().float()
    elif hasattr(given, "toarray"):  # SciPy's sparse rows have two dimensions.
        given = given.toarray()
        given = given[0] if given.shape[:-1] == (1,) else given
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError):
        return None
    if array.dtype.kind not in "biuf":
        return None
    with np.errstate(over="ignore"):
        return array.astype(np.float32)


class SharedState:
    """A snapshot of the dicts, lists and sets that a class's methods can reach by name."""

    def __init__(self, own_class: type) -> None:
        values = [
            value
            for ancestor in own_class.__mro__
            if ancestor.__module__.partition(".")[0] not in sys.stdlib_module_names
            for value in vars(ancestor).values()
        ]
        methods = [value for value in values if isinstance(value, FunctionType)]
        self._modules = list({id(one.__globals__): one.__globals__ for one in methods}.values())
        for module in self._modules:
            values += [value for name, value in module.items() if not name.startswith("__")]
        for method in methods:
            values += method.__defaults__ or ()
            for cell in method.__closure__ or ():
                with suppress(ValueError):  # An empty cell.
                    values.append(cell.cell_contents)
        containers = {id(one): one for one in values if isinstance(one, dict | list | set)}
        self._before = [(one, _contents(one)) for one in containers.values()]

    @contextmanager
    def as_in_a_new_process(self) -> Iterator[None]:
        """Imitate a new process: restore the containers that grew, and salt `hash` of text.

        The grown contents are put back afterwards, except after an error, so that the next attempt
        meets the same fault.
        """
        grown = [(one, before) for one, before in self._before if len(one) != len(before)]
        after = [(one, _contents(one)) for one, _ in grown]
        modules = [module for module in self._modules if "hash" not in module]
        _refill(grown)
        for module in modules:
            module["hash"] = _another_hash
        try:
            yield
        except Exception:
            _refill(grown)
            raise
        finally:
            for module in modules:
                del module["hash"]
        _refill(after)


def _contents(container: Container) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def _refill(pairs: list[tuple[Any, Any]]) -> None:
    for container, contents in pairs:
        container.clear()
        if isinstance(container, list):
            container.extend(contents)
        else:
            container.update(contents)


def _another_hash(value: Any) -> int:
    return hash((value, "salt")) if _holds_text(value) else hash(value)


def _holds_text(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return any(map(_holds_text, value))
    return isinstance(value, str | bytes)
