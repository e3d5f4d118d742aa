"""The parts of `result.json` that describe the cost, the data and the libraries."""

from importlib.metadata import version
from typing import Any

import numpy as np

from fedmental.data.corpus import Corpus
from fedmental.data.surveys.survey import Surveys
from fedmental.training.task import FitResult

_LIBRARIES = ("fedmental", "torch", "lightning", "flwr", "opacus", "transformers")


def cost_record(outcome: FitResult, seconds: float) -> dict[str, Any]:
    """Training's time and traffic, as if each client were a device of its own."""
    counted = {
        "client_updates": outcome.client_updates,
        "failed_updates": outcome.failed_updates,
        "bytes_up": outcome.bytes_up,
        "bytes_down": outcome.bytes_down,
    }
    # Each of these gives away realised cohort sizes.
    withheld = outcome.plan is not None and outcome.plan.randomness.seed is None
    return {**(dict.fromkeys(counted) if withheld else counted), "train_seconds": round(seconds, 2)}


def data_record(corpus: Corpus | Surveys) -> dict[str, Any]:
    """What was read, what was dropped, and the reader's warnings."""
    return {
        "synthetic": corpus.synthetic,
        "sources": list(corpus.sources),
        "checksum": corpus.checksum,
        "dropped": dict(corpus.notes.dropped),
        "warnings": corpus.notes.warnings,
    }


def history_record(corpus: Corpus) -> dict[str, list[int]]:
    """For each class, every second percentile of its users' numbers of words."""
    words: dict[str, list[int]] = {name: [] for name in corpus.classes}
    for user in corpus.users:
        words[user.label].append(sum(post.count(" ") + 1 for post in user.posts if post))
    steps = range(1, 100, 2)
    return {
        name: np.percentile(own, steps).astype(int).tolist() for name, own in words.items() if own
    }


def versions() -> dict[str, str]:
    """The installed version of each library that can change a result."""
    return {name: version(name) for name in _LIBRARIES}
