"""Speed against the release, af02438, and two workers against one. All data is synthetic.

python -m benchmarks.against_release [--parts posts head encoder sweep] [--repeats 3] [--tiny]

Run it on an idle machine, from a checkout with its history. The two versions take turns, on one
thread each. It fails unless they reach the same weights, and exits with 1 if a target is missed.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import yaml

from benchmarks.measuring import timed
from fedmental.cache import CACHE_VARIABLE

RELEASE = "af02438"
ROOT = Path(__file__).resolve().parents[1]
PARTS = ["posts", "head", "encoder", "sweep"]

BOTH = {"stopping.monitor": "none", "wandb.mode": "disabled"}
AS_RELEASED = {"data.partition": "stratified", "trainer.class_weights": "none"}
TOLERANCE = 1e-3  # Of the largest weight in each tensor. Sums in another order round otherwise.

SWEEP_SEEDS = 12
SWEEP_TARGET = 1.6


@dataclass(frozen=True)
class Case:
    """One workload, and the speed-up over the release that it must reach."""

    part: str
    name: str
    users: int
    epochs: int
    rounds: int
    target: float


CASES = [
    Case("posts", "`posts/fedavg`", users=4000, epochs=1, rounds=20, target=3),
    Case("posts", "`posts/fedavg`", users=4000, epochs=50, rounds=1, target=3),
    Case("head", "384 -> 2 head", users=4000, epochs=1, rounds=50, target=0.9),
    Case("head", "384 -> 2 head", users=4000, epochs=50, rounds=3, target=0.9),
    Case("encoder", "Two-layer encoder", users=40, epochs=1, rounds=1, target=0.9),
]


class Side:
    """A process that has imported one version, and measures it on request."""

    def __init__(self, process: Any, options: dict[str, Any], scratch: Path, log: Path) -> None:
        self._process = process
        self._options = options
        self._weights = scratch / "weights.npz"
        self._log = log

    def answer(self) -> Any:
        """Read the process's next reply, or exit with its log if it has died."""
        line = self._process.stdout.readline()
        if not line:
            sys.exit(f"A measurement failed:\n{self._log.read_text()[-3000:]}")
        return json.loads(line)

    def measure(self, part: str, size: dict[str, int]) -> tuple[float, list[np.ndarray]]:
        """Updates a second, and the final weights."""
        request = {"part": part, "options": self._options, "size": size}
        request["weights"] = str(self._weights)
        print(json.dumps(request), file=self._process.stdin, flush=True)
        rate = self.answer()
        with np.load(self._weights) as stored:
            return rate, list(stored.values())


def unpack_release(folder: Path) -> Path:
    """Extract the release's source from git into a folder."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"This checkout lacks {RELEASE}. Fetch its history: `git fetch --unshallow`.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    (folder / "fedmental" / "shipped").symlink_to(folder / "configs")  # As its wheel has them.
    return folder


def environment(tree: Path, cache: Path) -> dict[str, str]:
    """Return the variables that run this source tree on one thread, with its own cache."""
    return os.environ | {
        "PYTHONPATH": str(tree),
        CACHE_VARIABLE: str(cache),
        "OMP_NUM_THREADS": "1",
    }


@contextmanager
def side(tree: Path, options: dict[str, Any], scratch: Path) -> Iterator[Side]:
    """Start a process that measures this source tree."""
    scratch.mkdir()
    log = scratch / "log"
    # -P keeps the script's own folder off the path.
    command = [sys.executable, "-P", str(ROOT / "benchmarks" / "release_side.py")]
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command,
            cwd=scratch,
            env=environment(tree, scratch / "cache"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        started = Side(process, options, scratch, log)
        imported = Path(started.answer())
        if not imported.samefile(tree):
            sys.exit(f"Meant to measure {tree}, but Python imported {imported}.")
        yield started


def check_weights(case: Case, released: list[np.ndarray], current: list[np.ndarray]) -> None:
    """Fail unless both versions reached the same weights."""
    for theirs, ours in zip(released, current, strict=True):
        allowed = TOLERANCE * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, 0, allowed, equal_nan=False, err_msg=str(case))


def compare(case: Case, released: Side, current: Side, repeats: int, tiny: bool) -> bool:
    """Time one case under both versions, and return whether its target is met."""
    small = {"users": 20 if case.part == "encoder" else 70, "epochs": case.epochs, "rounds": 1}
    size = small if tiny else {"users": case.users, "epochs": case.epochs, "rounds": case.rounds}
    for one in (released, current):  # A first call pays for imports.
        one.measure(case.part, small)
    before, after = [], []
    for _ in range(repeats):
        rate, expected = released.measure(case.part, size)
        before.append(rate)
        rate, weights = current.measure(case.part, size)
        after.append(rate)
        check_weights(case, expected, weights)
    name = f"{case.name}, {size['users']:,} users, local epochs {case.epochs}: updates a second"
    ratio = median(after) / median(before)
    return print_row(name, median(before), median(after), ratio, case.target)


def time_sweep(study: Path, workers: int) -> tuple[float, dict[Path, bytes]]:
    """The whole command's seconds, with an empty cache, and its models and predictions."""
    out = study.with_name(f"workers-{workers}")
    command = [sys.executable, "-m", "fedmental", "sweep", str(study)]
    command += [f"--out={out}", f"--workers={workers}"]
    variables = environment(ROOT, study.with_name(f"cache-{workers}"))
    ended, seconds = timed(
        lambda: subprocess.run(command, env=variables, capture_output=True, text=True)
    )
    if ended.returncode:
        sys.exit(f"The sweep failed:\n{ended.stderr[-3000:]}")
    written = [*out.glob("*/*/model.safetensors"), *out.glob("*/*/predictions.csv")]
    return seconds, {path.relative_to(out): path.read_bytes() for path in written}


def compare_workers(scratch: Path, seeds: int, tiny: bool) -> bool:
    """Time a sweep on one worker and on two, and return whether the target is met."""
    configs = ["posts/fedavg", "posts/centralized"]
    study: dict[str, Any] = {"seeds": list(range(seeds)), "configs": configs}
    if tiny:
        study["options"] = {"data.synthetic_users": 60, "federation.rounds": 2, "trainer.epochs": 2}
    path = scratch / "study.yaml"
    path.write_text(yaml.safe_dump(study))
    one, expected = time_sweep(path, 1)
    two, written = time_sweep(path, 2)
    if not expected or written != expected:
        sys.exit("Two workers wrote other models or predictions than one.")
    name = f"A sweep of {seeds * len(configs)} runs, on one worker and on two: seconds"
    return print_row(name, one, two, one / two, SWEEP_TARGET)


def print_row(name: str, before: float, after: float, ratio: float, target: float) -> bool:
    """Print one comparison, and return whether its target is met."""
    is_met = ratio >= target
    verdict = f"{target:g}x, {'met' if is_met else 'MISSED'}"
    print(f"| {name} | {before:,.1f} | {after:,.1f} | {ratio:.2f}x | {verdict} |", flush=True)
    return is_met


def main() -> None:
    """Run the chosen parts, and exit with 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--repeats", type=int, default=3, help="the median counts; a sweep has one")
    parser.add_argument("--seeds", type=int, default=SWEEP_SEEDS, help="the sweep's length")
    parser.add_argument(
        "--tiny", action="store_true", help="check that it runs; times mean nothing"
    )
    options = parser.parse_args()
    cases = [case for case in CASES if case.part in options.parts]
    print(f"| Measure | {RELEASE}, or one worker | Now | Speed | Target |\n|---|---|---|---|---|")
    met = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if cases:
            with (
                side(unpack_release(scratch / RELEASE), BOTH, scratch / "released") as released,
                side(ROOT, BOTH | AS_RELEASED, scratch / "current") as current,
            ):
                for case in cases:
                    met.append(compare(case, released, current, options.repeats, options.tiny))
        if "sweep" in options.parts:
            met.append(compare_workers(scratch, 1 if options.tiny else options.seeds, options.tiny))
    if not (all(met) or options.tiny):
        sys.exit(1)


if __name__ == "__main__":
    main()
