"""The device and precision that `--trainer.*` asks for, outside a Lightning Trainer."""

import torch

from fedmental.config.settings import TrainerSettings
from fedmental.errors import InputError


def check_device(hardware: TrainerSettings) -> None:
    if hardware.device == "cuda" and not torch.cuda.is_available():
        raise InputError("--trainer.device is cuda, but torch finds no GPU. Give cpu instead.")
    if hardware.device == "cuda" and hardware.processes > (gpus := torch.cuda.device_count()):
        raise InputError(f"--trainer.processes: each needs a GPU, and there are {gpus}. Lower it.")


def autocast(hardware: TrainerSettings) -> torch.autocast:
    mixed = hardware.precision == "bf16-mixed"
    return torch.autocast(hardware.device, torch.bfloat16, enabled=mixed)
