"""`fedmental demo`: every setting on synthetic users and respondents, and a report."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fedmental.config.settings import PathLike
from fedmental.data.corpus import log as notes_log
from fedmental.privacy.caveats import SEEDED
from fedmental.runs.folder import new_folder
from fedmental.runs.run import SYNTHETIC, run
from fedmental.runs.run import log as run_log
from fedmental.system.hardware import threads
from fedmental.tools.reports.page import report
from fedmental.tools.tiny_llama import save_tiny_llama

log = logging.getLogger(__name__)

# Each model takes a fixed number of steps, far fewer than its shipped config allows.
_SHORT = {"data.synthetic_users": 400, "features.buckets": 2048, "stopping.monitor": "none"}
# Synthetic users are much alike, so a sampled cohort's mix of classes would swing the answers.
_FEDERATED = _SHORT | {"federation.rounds": 60, "federation.fraction": 1.0, "federation.nodes": 1}
_NO_ENCODER = {"data.synthetic_users": 400, "features.encoder": None}
_MANY_RESPONDENTS = {"data.synthetic_users": 1500}
_LANGUAGE_MODEL = {
    "data.outcomes": ["counselling", "burnout"],
    "data.synthetic_users": 700,
    "data.train_samples": 800,
    "data.validation_samples": 64,
    "data.test_samples": 128,
    "model.learning_rate": 0.005,
    "trainer.batch_size": 10,
    "stopping.monitor": "none",
}
_RUNS: list[tuple[str, str, dict[str, Any]]] = [
    ("centralized", "posts/centralized", _SHORT | {"trainer.epochs": 60}),
    ("fedavg", "posts/fedavg", _FEDERATED),
    ("fedprox", "posts/fedprox", _FEDERATED),
    ("fedopt", "posts/fedopt", _FEDERATED),
    ("linear", "posts/linear", _NO_ENCODER | {"features.word_buckets": 0}),
    ("dp", "posts/dp", _NO_ENCODER),
    ("dp-paper", "posts/dp-paper", _FEDERATED | {"federation.rounds": 30, "privacy.epsilon": 8}),
    ("lora", "surveys/lora", _LANGUAGE_MODEL),
    # Each client has whole batches, so the two language models take the same number of steps.
    ("split", "surveys/split", _LANGUAGE_MODEL | {"shards.clients": 2}),
    ("survey-linear", "surveys/linear", _MANY_RESPONDENTS),
    ("survey-dp", "surveys/dp", _MANY_RESPONDENTS),
]


def demo(out: PathLike | None = None) -> Path:
    """Run every setting on synthetic data, and return the path of the report beside the runs."""
    folder = new_folder(out, "demo")
    log.info("The data is synthetic. Noise is seeded so that it repeats: epsilons are simulated.")
    with threads(1), ExitStack() as scope:
        for logger in (run_log, notes_log):
            logger.addFilter(_is_news)
            scope.callback(logger.removeFilter, _is_news)
        # It stays beside the runs, which hold only its adapters.
        tiny = {"prompts.model": save_tiny_llama(folder / "tiny-llama")}
        for number, (name, config, options) in enumerate(_RUNS, 1):
            own = options | (tiny if name in ("lora", "split") else {"privacy.noise": "seeded"})
            run(config, own, out=folder / f"{number}-{name}")
        return report(folder)


def _is_news(record: logging.LogRecord) -> bool:
    """Leave out what the demo has said once for all its runs."""
    return not record.getMessage().endswith((SYNTHETIC, SEEDED))
