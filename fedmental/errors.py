"""The two ways a command can fail without a traceback."""


class InputError(ValueError):
    """A file or option is wrong. The message names the file, place, cause and remedy."""


class TrainingError(RuntimeError):
    """Training started and could not finish. The message names the cause."""
