"""A DDP process other than the first, which starts it with a folder, a task's class and a rank."""

import logging
import sys
from pathlib import Path
from pkgutil import resolve_name

import torch

from fedmental.config.parsing import load_config
from fedmental.training.centralized import fit_pooled
from fedmental.training.class_weights import class_weights, set_class_weights
from fedmental.training.ddp import process_group
from fedmental.training.epochs import Session
from fedmental.training.plugins import build_plugins


def main(folder: Path, task_class: str, rank: int) -> None:
    """Load the run's config from `folder`, and train as the DDP process of this rank."""
    logging.getLogger("fedmental").setLevel(logging.ERROR)  # The first process gives the warnings.
    config = load_config(folder / "config.yaml")
    # It joins first, so that the others notice if it fails while loading.
    with process_group(config, rank, folder) as options:
        task = resolve_name(task_class)(config)
        set_class_weights(task.model, class_weights(task, None))
        resumed = torch.load(folder / "resumed.pt", "cpu", weights_only=True)
        session = Session(task, None, folder, *build_plugins(config), resumed)
        fit_pooled(session, task.train, rank, options)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
