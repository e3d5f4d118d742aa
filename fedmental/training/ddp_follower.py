"""A DDP process other than the first, which starts it with a folder and a rank."""

import sys
from pathlib import Path

from fedmental.config.parsing import load_config
from fedmental.features.survey_inputs import Shards
from fedmental.training.centralized import Validation, fit_pooled
from fedmental.training.ddp import process_group
from fedmental.training.loading import training_side
from fedmental.training.trainers import quiet_lightning


def main(folder: Path, rank: int) -> None:
    config = load_config(folder / "config.yaml")
    # It joins first, so that the others notice if it fails while loading.
    with process_group(config, rank, folder) as options, quiet_lightning():
        data, model = training_side(config)
        examples = data.inputs if isinstance(data, Shards) else data
        fit_pooled(model, examples, config, Validation(None, None, 0), rank, options)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
