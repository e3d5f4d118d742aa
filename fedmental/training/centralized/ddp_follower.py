"""A DDP process other than the first, which starts it with a folder and a rank."""

import sys
from pathlib import Path

import torch

from fedmental.config.parsing import load_config
from fedmental.features.survey_inputs import Shards
from fedmental.training.centralized.ddp import process_group
from fedmental.training.centralized.pooled import fit_pooled
from fedmental.training.epochs import Epochs
from fedmental.training.loading import training_side
from fedmental.training.trainers import quiet_lightning


def main(folder: Path, rank: int) -> None:
    config = load_config(folder / "config.yaml")
    # It joins first, so that the others notice if it fails while loading.
    with process_group(config, rank, folder) as options, quiet_lightning():
        data, model = training_side(config)
        examples = data.inputs if isinstance(data, Shards) else data
        resumed = torch.load(folder / "resumed.pt", "cpu", weights_only=True)
        fit_pooled(model, examples, config, Epochs(None, resumed), rank, options)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
