"""The two ways a command can fail without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file or option is wrong. The message names the file, place, cause and remedy."""


class TrainingError(RuntimeError):
    """Training started and could not finish. The message names the cause."""


OUT_OF_MEMORY = (
    "Out of memory. Lower --trainer.batch_size, --features.max_chunks or --prompts.max_tokens, or "
    "give --model.gradient_checkpointing true."
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an error is Python's or torch's way of saying so, on a CPU or a GPU."""
    words = ("out of memory", "can't allocate memory")
    is_torch_error = isinstance(error, RuntimeError) and any(one in str(error) for one in words)
    return is_torch_error or "MemoryError" in type(error).__name__


@contextmanager
def reporting_memory() -> Iterator[None]:
    """Turn running out of memory into a TrainingError with a remedy."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise TrainingError(OUT_OF_MEMORY) from error
        raise
