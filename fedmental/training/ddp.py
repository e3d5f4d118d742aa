"""Centralized training in several processes, by Lightning's DDP, with the one-process result.

Every process draws the same batches and takes its share of each. The run's own process is the
first, and starts the others, which read the data themselves.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from fedmental.config.parsing import dump_config
from fedmental.config.settings import Config
from fedmental.system.patching import environment_variables
from fedmental.training.epochs import Session
from lightning_modules.segments import IGNORED


class _Started(LightningEnvironment):
    def __init__(self, rank: int) -> None:
        super().__init__()
        self._rank = rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self._rank


class Share(Callback):
    """Gives a DDP process its share of each batch, and weighs its gradient by that share.

    DDP itself averages the processes' gradients equally.
    """

    def __init__(self, rank: int, processes: int) -> None:
        self._rank, self._processes = rank, processes

    def rows(self, batch: list[int]) -> list[int]:
        """Return this process's rows of a batch. If it has none, it repeats one at no weight."""
        return batch[self._rank :: self._processes] or batch[:1]

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        loader: Any = trainer.train_dataloader
        has_rows = len(loader.sampler.batches()[batch_idx]) > self._rank
        own = (batch[1] != IGNORED).sum().float() * has_rows
        self._weight = own / trainer.strategy.reduce(own.clone(), reduce_op="sum") * self._processes

    def on_before_backward(
        self, trainer: Trainer, pl_module: LightningModule, loss: torch.Tensor
    ) -> None:
        loss.register_hook(lambda gradient: gradient * self._weight)


@contextmanager
def process_group(config: Config, rank: int, folder: Path) -> Iterator[dict[str, Any]]:
    """Join the DDP process group, and yield the Trainer's options for it.

    Processes meet through a file, and talk on loopback.
    """
    count = config.trainer.processes
    backend = "nccl" if config.trainer.device_type == "cuda" else "gloo"
    loopback = socket.if_indextoname(1)
    with environment_variables(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback):
        meeting = (folder / "meeting").as_uri()
        torch.distributed.init_process_group(backend, meeting, world_size=count, rank=rank)
        try:
            strategy = DDPStrategy(find_unused_parameters=True, process_group_backend=backend)
            yield {"devices": count, "strategy": strategy, "plugins": [_Started(rank)]}
        finally:
            torch.distributed.destroy_process_group()


@contextmanager
def leading(session: Session) -> Iterator[dict[str, Any]]:
    """Start the other DDP processes, and yield the first one's Trainer options."""
    config = session.task.config
    task_class = f"{type(session.task).__module__}.{type(session.task).__name__}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.yaml").write_text(dump_config(config), encoding="utf-8")
        torch.save(session.resumed, Path(folder, "resumed.pt"))
        command = [sys.executable, "-m", "fedmental.training.ddp_follower", folder]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        followers = [
            subprocess.Popen([*command, task_class, str(rank)], env=environment)
            for rank in range(1, config.trainer.processes)
        ]
        try:
            with process_group(config, 0, Path(folder)) as options:
                yield options
        finally:
            for follower in followers:
                follower.kill()
                follower.wait()
