"""`fedmental demo`: every setting on synthetic users and respondents, and a report."""

from pathlib import Path
from typing import Any

from fedmental.config.settings import PathLike
from fedmental.runs.folder import new_folder
from fedmental.runs.run import run
from fedmental.tools.reports.page import report
from fedmental.tools.tiny_llama import save_tiny_llama

# Shorter than the shipped configs, so that the whole demo takes about a minute.
_SHORT = {"federation.rounds": 40, "federation.fraction": 0.3}
# Synthetic users are much alike, so a sampled cohort's mix of classes would swing the answers.
_STEADY = {"federation.rounds": 80, "federation.fraction": 1.0, "features.buckets": 2048}
_SEEDED = {"privacy.noise": "seeded"}  # Nobody here is real, and the demo should repeat.
_SMALL = _SEEDED | {"data.synthetic_users": 400}
_RUNS: dict[str, dict[str, Any]] = {
    "posts/centralized": {"features.buckets": 2048},
    "posts/fedavg": _STEADY,
    "posts/fedprox": _STEADY,
    "posts/fedopt": _STEADY,
    "posts/linear": {"features.encoder": None, "features.word_buckets": 0},
    "posts/dp": {"privacy.epsilon": 1, "features.encoder": None},
    "posts/dp-paper": _SHORT | {"privacy.epsilon": 8, "features.buckets": 2048},
}
_TINY_LLAMA = {"model.learning_rate": 0.003, "trainer.epochs": 3, "federation.rounds": 3}
_SURVEY_RUNS = ("surveys/lora", "surveys/split")
_PRIVATE_SURVEY_RUNS = ("surveys/linear", "surveys/dp")
_MANY_RESPONDENTS = _SEEDED | {"data.synthetic_users": 1500}


def demo(out: PathLike | None = None) -> Path:
    """Run every setting on synthetic data, and return the path of the report beside the runs."""
    folder = new_folder(out, "demo")
    for number, (config, overrides) in enumerate(_RUNS.items(), 1):
        run(config, _SMALL | overrides, out=folder / f"{number}-{Path(config).name}")
    # It stays beside the runs, which hold only its adapters.
    tiny = _TINY_LLAMA | {"prompts.model": save_tiny_llama(folder / "tiny-llama")}
    for number, config in enumerate(_SURVEY_RUNS, len(_RUNS) + 1):
        run(config, tiny, out=folder / f"{number}-{Path(config).name}")
    for number, config in enumerate(_PRIVATE_SURVEY_RUNS, len(_RUNS) + len(_SURVEY_RUNS) + 1):
        run(config, _MANY_RESPONDENTS, out=folder / f"{number}-survey-{Path(config).name}")
    return report(folder)
