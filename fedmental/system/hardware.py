"""Check and apply a run's device, precision and threads, outside a Lightning Trainer."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from fedmental.config.settings import Config, TrainerSettings
from fedmental.errors import InputError

log = logging.getLogger(__name__)

_WEIGHTS_WORTH_THREADS = 10**6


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
    capabilities = getattr(torch.cpu, "get_capabilities", None)  # An older torch cannot tell.
    if capabilities and not any(has for name, has in capabilities().items() if "bf16" in name):
        log.warning(
            "Warning: this CPU has no bfloat16 instructions, so bfloat16 can be several times "
            "slower. Give --trainer.precision 32-true, and float32 for any --model.weights."
        )


def autocast(hardware: TrainerSettings) -> torch.autocast:
    """Return an autocast context, which is enabled only for `bf16-mixed`."""
    mixed = hardware.precision == "bf16-mixed"
    return torch.autocast(hardware.device_type, torch.bfloat16, enabled=mixed)


def threads_by_size(model: torch.nn.Module) -> AbstractContextManager[None]:
    """Give a small model one thread.

    More would gain little on its tensors, and on a busy machine they spin waiting for each other.
    """
    weights = [one for one in model.parameters() if not torch.nn.parameter.is_lazy(one)]
    is_small = sum(weight.numel() for weight in weights) < _WEIGHTS_WORTH_THREADS
    return threads(1 if is_small else torch.get_num_threads())


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Limit the threads of torch and of NumPy's linear algebra, for the length of a block."""
    before = torch.get_num_threads()
    try:
        with threadpool_limits(count, user_api="blas"):
            torch.set_num_threads(count)
            yield
    finally:
        torch.set_num_threads(before)
