"""Default configs beside class-weighted scikit-learn, on the same features and the same people.

python -m benchmarks.rare rare.csv [--seeds 10]
"""

import argparse
import statistics
from typing import Any

from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from benchmarks.accuracy import run_seeds
from fedmental.config.parsing import load_config
from fedmental.runs.task import LocalTask
from fedmental.system.cache import sharing

COMMANDS = [
    "posts/centralized",
    "posts/fedavg",
    "posts/centralized --trainer.class_weights none --decision.rule likeliest",
    "posts/fedavg --trainer.class_weights none --decision.rule likeliest",
    "posts/centralized --decision.specificity 0.9",
    "posts/fedavg --decision.specificity 0.9",
]


def scikit_learn_f1(path: str, seeds: int) -> float:
    """The mean test macro-F1 of `LogisticRegression(class_weight="balanced")`."""
    scores = []
    with sharing():
        for seed in range(seeds):
            task = LocalTask(load_config("posts/centralized", {"data.path": path, "seed": seed}))
            model = LogisticRegression(class_weight="balanced", max_iter=1000)
            model.fit(task.trained.sparse_rows, task.trained.labels)
            answers = model.predict(task.data.test.sparse_rows)
            scores.append(f1_score(task.data.test.labels, answers, average="macro"))
    return statistics.fmean(scores)


def mean_of(results: list[dict[str, Any]], side: str, score: str) -> float:
    """Average one score over the results."""
    return statistics.fmean(result[side][score] for result in results)


def main() -> None:
    """Print scikit-learn's score, each command's and the constant answer's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    print("| Run | F1 | Sensitivity | Specificity |\n|---|---|---|---|")
    print(f"| scikit-learn | {scikit_learn_f1(options.path, options.seeds):.3f} | | |", flush=True)
    for command in COMMANDS:
        results = run_seeds(options.path, command, options.seeds)
        scores = [mean_of(results, "test", s) for s in ("macro_f1", "sensitivity", "specificity")]
        print(f"| `{command}` | {' | '.join(f'{one:.3f}' for one in scores)} |", flush=True)
    print(f"| Constant answer | {mean_of(results, 'constant', 'macro_f1'):.3f} | | |")


if __name__ == "__main__":
    main()
