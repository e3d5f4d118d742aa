"""A further round across three sites on loopback, against the release, af02438. Data is synthetic.

python -m benchmarks.deployment [--rounds 3]

Both versions run `posts/fedavg` in the same folders, which the release writes. It fails unless they
reach the same weights, and exits with 1 if a target is missed.
"""

import argparse
import csv
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import torch
from safetensors.torch import load_file

from benchmarks.against_release import RELEASE, ROOT, environment, print_row, unpack_release

SITES = ("north", "south", "west")
CASES = {"In the clear": ([], 10), "Under SecAgg+": (["--aggregation.secure=true"], 5)}
SMALL = ["--features.buckets=256", "--federation.fraction=1", "--stopping.monitor=none"]


def start(tree: Path, scratch: Path, *arguments: object) -> subprocess.Popen[bytes]:
    """Start a `fedmental` command from this source tree."""
    with (scratch / "log").open("a") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "fedmental", *map(str, arguments)],
            cwd=scratch,
            env=environment(tree, scratch / "cache"),
            stdout=log,
            stderr=log,
        )


def write_sites(release: Path, scratch: Path) -> None:
    """Have the release deploy the sites, and give each a small synthetic file."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start(release, scratch, "deploy", *SITES, "--out=net", f"--port={port}").wait()
    for site in SITES:
        with (scratch / "net" / site / "data.csv").open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(["user_id", "text", "label"])
            for number in range(60):
                text, label = [("a fine day", "control"), ("a grey day", "depression")][number % 2]
                rows.writerow([f"{site}{number}", f"{text} {'x' * (number % 7)}", label])


def seconds_a_round(tree: Path, scratch: Path, out: Path, options: list[str], rounds: int) -> float:
    """Run across the sites, and return the mean seconds of each round after the first."""
    arguments = ["posts/fedavg", *SMALL, *options, f"--federation.rounds={rounds}", f"--out={out}"]
    metrics = out / "metrics.csv"
    ends: list[float] = []
    with ExitStack() as stack:
        coordinator = start(tree, scratch, "coordinate", "net/coordinator", *arguments)
        parties = [coordinator, *(start(tree, scratch, "join", f"net/{one}") for one in SITES)]
        for party in parties:
            stack.enter_context(party)
            stack.callback(party.terminate)
        while coordinator.poll() is None:
            done = metrics.read_text().count("\n") - 1 if metrics.exists() else 0
            ends += [time.perf_counter()] * (done - len(ends))
            time.sleep(0.005)
        if coordinator.returncode or any(party.wait() for party in parties):
            sys.exit(f"A run failed:\n{(scratch / 'log').read_text()[-3000:]}")
    return (ends[-1] - ends[0]) / (rounds - 1)


def main() -> None:
    """Time both versions in each case, and exit with 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print(f"| Milliseconds a round | {RELEASE} | Now | Speed | Target |\n|---|---|---|---|---|")
    met = []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        release = unpack_release(scratch / RELEASE)
        write_sites(release, scratch)
        # The release goes first in every case: it cannot read a ledger that this version has saved.
        seconds = {}
        for version, tree in (("released", release), ("current", ROOT)):
            for name, (options, _) in CASES.items():
                out = scratch / version / name
                seconds[version, name] = seconds_a_round(tree, scratch, out, options, rounds)
        for name, (_, target) in CASES.items():
            weights = (
                load_file(scratch / version / name / "model.safetensors")
                for version in ("released", "current")
            )
            torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
            before, after = seconds["released", name], seconds["current", name]
            met.append(print_row(name, 1000 * before, 1000 * after, before / after, target))
    if not all(met):
        sys.exit(1)


if __name__ == "__main__":
    main()
