"""Whole runs of posts/fedavg on synthetic users: against a Trainer a user, and at scale.

python -m benchmarks.scale
"""

import tempfile
from typing import Any

import torch
from safetensors.torch import load_file

import fedmental
from benchmarks.measuring import alone


def run(training_users: int, options: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Run `posts/fedavg` on synthetic users, and return its cost and its weights."""
    fixed = {"data.synthetic_users": training_users * 10 // 7, "wandb.mode": "disabled"}
    fixed |= {"stopping.monitor": "none", "stopping.patience": None}
    with tempfile.TemporaryDirectory() as folder:
        cost = fedmental.run("posts/fedavg", fixed | options, out=folder)["cost"]
        return cost, {
            name: w.numpy().copy() for name, w in load_file(f"{folder}/model.safetensors").items()
        }


def rate(cost: dict[str, Any]) -> float:
    """Return a run's client updates a second."""
    return cost["client_updates"] / cost["train_seconds"]


def main() -> None:
    """Print the speed against a Trainer a user, and the time and memory at two sizes."""
    for epochs, rounds, updates in ((1, 100, 500), (50, 2, 100)):
        steps = {"federation.local_epochs": epochs}
        few = steps | {"federation.rounds": 1, "federation.fraction": updates / 4000}
        slow, expected = run(4000, few | {"federation.client_loop": "trainer"})
        torch.testing.assert_close(run(4000, few)[1], expected, atol=1e-5, rtol=1e-4)
        (fast, _), peak = alone(run, 4000, steps | {"federation.rounds": rounds})
        print(
            f"{epochs} local epochs, {rounds} rounds: {fast['train_seconds']:.0f} s, "
            f"{peak:,.0f} MB, {rate(fast):,.0f} updates/s; a Trainer a user {rate(slow):.1f} "
            f"({rate(fast) / rate(slow):.0f}x)",
            flush=True,
        )
    for users in (4000, 40_000):
        (cost, _), peak = alone(run, users, {"federation.rounds": 10})
        print(
            f"{users:,} users, 10 rounds: {cost['train_seconds']:.1f} s, {peak:,.0f} MB", flush=True
        )


if __name__ == "__main__":
    main()
