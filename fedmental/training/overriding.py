"""Replace a module's methods for a while, so that a Trainer can run it without its own training."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning import LightningModule

# A Trainer gives these a training batch, or calls them with its gradient in place.
BATCH_HOOKS = (
    "on_train_batch_start",
    "on_train_batch_end",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
)
_TRANSFER_HOOKS = (
    "on_before_batch_transfer",
    "transfer_batch_to_device",
    "on_after_batch_transfer",
)


def ignore(*arguments: Any, **options: Any) -> None:
    return None


@contextmanager
def overriding(owner: Any, **methods: Any) -> Iterator[None]:
    """On the instance, and not by a wrapper, so callbacks and checkpoints get the real module."""
    before = {name: vars(owner)[name] for name in methods if name in vars(owner)}
    vars(owner).update(methods)
    try:
        yield
    finally:
        for name in methods:
            vars(owner).pop(name, None)
        vars(owner).update(before)


def without_batches(model: LightningModule) -> dict[str, Any]:
    """Overrides for a Trainer whose training batches are only step numbers."""

    def validation_only(name: str) -> Any:
        own = getattr(model, name)

        def transfer(batch: Any, *arguments: Any) -> Any:
            return batch if isinstance(batch, int) else own(batch, *arguments)

        return transfer

    transfers = {name: validation_only(name) for name in _TRANSFER_HOOKS}
    return dict.fromkeys(BATCH_HOOKS, ignore) | transfers
