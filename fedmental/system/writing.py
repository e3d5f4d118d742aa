"""Write what `--out` names whole or not at all, so that a failure never blocks the next try."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fedmental.errors import InputError
from fedmental.system.cache import replacing


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a new folder to fill, whose content then appears at `target`: absent, or empty.

    A folder that exists stays the same folder, since it may be the current one, a link's target or
    a mount point.
    """
    staging = None
    try:
        real = Path(os.path.realpath(target))
        existing = next(folder for folder in (real, *real.parents) if folder.exists())
        staging = Path(tempfile.mkdtemp(prefix=".partial-", dir=existing))
        yield staging
        if existing == real:
            _move_up(staging)
        else:
            real.parent.mkdir(parents=True, exist_ok=True)
            staging.rename(real)  # Fails if something has been put there since.
    except OSError as error:
        raise InputError(f"{target}: {error.strerror}. Change --out.") from error
    finally:
        if staging:
            shutil.rmtree(staging, ignore_errors=True)


def _move_up(staging: Path) -> None:
    """Move all of a folder's content into its otherwise empty parent, or none of it."""
    if list(staging.parent.iterdir()) != [staging]:
        raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))
    with ExitStack() as undo:
        for path in sorted(staging.iterdir()):
            path.chmod(path.stat().st_mode & 0o700)  # Others may be able to enter the parent.
            undo.callback(path.rename(staging.parent / path.name).rename, path)
        undo.pop_all()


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
