"""Check and apply the device and precision of `--trainer.*`, outside a Lightning Trainer."""

import logging

import torch

from fedmental.config.settings import Config, TrainerSettings
from fedmental.errors import InputError

log = logging.getLogger(__name__)


def check_device(hardware: TrainerSettings) -> None:
    """Raise InputError if the settings ask for a GPU that there is not."""
    if hardware.device_type == "cpu":
        return
    if not torch.cuda.is_available():
        raise InputError(
            f"--trainer.device is {hardware.device}, but torch finds no GPU. Give cpu instead."
        )
    gpus = torch.cuda.device_count()
    if hardware.gpu_number >= gpus:
        raise InputError(f"--trainer.device is {hardware.device}, but the last is cuda:{gpus - 1}.")
    if hardware.processes > gpus:
        raise InputError(f"--trainer.processes: each needs a GPU, and there are {gpus}. Lower it.")


def warn_of_slow_bfloat16(config: Config) -> None:
    """Warn if bfloat16 is asked for on a CPU that has no instructions for it."""
    is_asked = config.trainer.precision == "bf16-mixed"
    is_asked = is_asked or config.model.init_args.get("weights") == "bfloat16"
    if not is_asked or config.trainer.device != "cpu":
        return
    if not any(has for name, has in torch.cpu.get_capabilities().items() if "bf16" in name):
        log.warning(
            "Warning: this CPU has no bfloat16 instructions, so bfloat16 can be several times "
            "slower. Give --trainer.precision 32-true, and float32 for any --model.weights."
        )


def autocast(hardware: TrainerSettings) -> torch.autocast:
    """Return an autocast context, which is enabled only for `bf16-mixed`."""
    mixed = hardware.precision == "bf16-mixed"
    return torch.autocast(hardware.device_type, torch.bfloat16, enabled=mixed)
