"""Write what `--out` names whole or not at all, so that a failure never blocks the next try."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from fedmental.errors import InputError
from fedmental.system.cache import replacing


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a new folder to fill, which then takes the place of `target`: absent, or empty."""
    target = target.absolute()
    existing = next(parent for parent in target.parents if parent.exists())
    staging = None
    try:
        staging = Path(tempfile.mkdtemp(prefix=".partial-", dir=existing))
        yield staging
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir():
            target.rmdir()  # Fails if something has been put there since.
        staging.rename(target)
    except OSError as error:
        raise InputError(f"{target}: {error.strerror}. Change --out.") from error
    finally:
        if staging:
            shutil.rmtree(staging, ignore_errors=True)


def write_folder(target: Path, files: Mapping[str, bytes]) -> None:
    """Write a new folder of files, given by their paths within it."""
    with staged(target) as folder:
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)


def write_files(files: Mapping[Path, bytes]) -> None:
    """Write new files beside any others. If one fails, those already written are removed."""
    written: list[Path] = []
    try:
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(content)
            written.append(path)
    except OSError as error:
        for one in written:
            one.unlink()
        raise InputError(f"{path}: {error.strerror}. Change --out.") from error
