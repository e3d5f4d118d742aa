"""Create and read run folders. `result.json` is written last, so it marks a finished run."""

import csv
import json
import os
import re
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedmental.config.files import read_options
from fedmental.config.migration import migrated_config
from fedmental.config.settings import CONFIG_FORMAT, KNOWN_FORMATS, PathLike
from fedmental.errors import InputError
from fedmental.runs.checksums import checksum, file_checksum, verify
from fedmental.runs.migration import migrated_audit, migrated_result
from fedmental.runs.stored_result import Result
from fedmental.system.cache import replacing

RUN_FORMAT = CONFIG_FORMAT
CONFIG, METRICS, PREDICTIONS = "config.yaml", "metrics.csv", "predictions.csv"
MODEL, RESULT, SCHEMAS = "model.safetensors", "result.json", "schemas"
MARKERS, AUDIT = "markers.yaml", "audit.json"
EXPLANATION, STUDY = "explanation.json", "study.json"
DECISION = "decision.json"
DECLARED = "declared.json"
PEOPLE = "people.json"
PRETRAINED = "pretrained.json"
SITES = "sites"
SYNTHETIC = "synthetic.json"
CHECKPOINTS = "checkpoints"
CHECKSUMS = "checksums.json"
_CHECKED = (
    CONFIG,
    METRICS,
    PREDICTIONS,
    MODEL,
    MARKERS,
    DECISION,
    SYNTHETIC,
    PEOPLE,
    PRETRAINED,
    f"{SCHEMAS}/*",
    f"{SITES}/*/*.*",
)
_BAD_KEYS = (LookupError, TypeError, AttributeError, ValueError)

LABEL = "label"
"""The name of a posts run's one decision. A survey run has one for each outcome."""


def new_folder(out: PathLike | None, name: str) -> Path:
    """Create a folder that only its owner can enter: `out`, or a new one under `runs/`."""
    check_unused(out)
    try:
        if out is None:
            Path("runs").mkdir(exist_ok=True)
            prefix = re.sub(r"\W+", "-", name)[:60] + time.strftime("-%Y%m%d-%H%M%S-")
            return Path(tempfile.mkdtemp(prefix=prefix, dir="runs")).absolute()
        Path(out).resolve().mkdir(parents=True, exist_ok=True)
        Path(out).chmod(0o700)
    except OSError as error:
        raise InputError(f"{out or 'runs'}: {error.strerror}. Change --out.") from error
    return Path(out).absolute()


def check_unused(out: PathLike | None) -> None:
    """Raise InputError unless `out` is new or an empty folder, and can be written to."""
    if out is None:
        return
    path = Path(os.path.realpath(out))
    existing = next(one for one in (path, *path.parents) if one.exists())
    if existing == path and (not path.is_dir() or any(path.iterdir())):
        remedy = "Give --resume, or change" if (path / CHECKPOINTS).is_dir() else "Change"
        raise InputError(
            f"{out}: already holds something, and is never overwritten. {remedy} --out."
        )
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise InputError(f"{out}: {existing} is not a folder that you can write to. Change --out.")


@dataclass(frozen=True)
class FinishedRun:
    """A finished run's folder, and its `result.json` as `record`."""

    folder: Path
    record: Result

    @cached_property
    def config(self) -> dict[str, Any]:
        """The options that it stored, in today's format."""
        if not (self.folder / CONFIG).is_file():
            raise InputError(f"{self.folder / CONFIG}: missing. Restore it, or run again.")
        return migrated_config(read_options(self.folder / CONFIG))

    def check_data(self, checksum: str) -> None:
        """Raise InputError unless `checksum` is that of the data that the run used."""
        if checksum != self.record.data.checksum:
            raise InputError(
                f"{self.folder}: its data has changed since the run. Restore the files, or give "
                "the run's own with --data.path."
            )

    def site_folder(self, site: str | None) -> Path | None:
        """Return the folder of the named site's own model, or None for the joint model."""
        kind = self.record.site_model or "joint"
        if site is None and kind != "alone":
            return None
        if kind == "joint":
            raise InputError(f"--site: {self.folder} has only a joint model. Leave it out.")
        sites = {name.casefold(): own for name, own in self.record.by_site.items()}
        if site is None or site.casefold() not in sites:
            listed = ", ".join(list(self.record.by_site)[:30])
            raise InputError(
                f"{self.folder}: has a model for each site. Give --site, one of: {listed}."
            )
        if sites[site.casefold()].too_small:
            raise InputError(
                f"{self.folder}: the site {site} was too small to train alone, so it has no model. "
                "Give another --site, or a run with --sites.model joint."
            )
        if not (own := sites[site.casefold()].folder):
            raise _damaged(self.folder / RESULT)
        return self.folder / own

    def check_joint(self) -> None:
        """Raise InputError if the sites trained alone, so that there is no joint model."""
        if self.record.site_model == "alone":
            raise InputError(
                f"{self.folder}: its sites trained alone, so it has no joint model and sent "
                "nothing. Give another run."
            )

    def extra(self, name: str) -> Any:
        """Read `audit.json` or `explanation.json`. Returns None if the run lacks it."""
        if not (self.folder / name).exists():
            return None
        content = read_json(self.folder / name)
        try:
            return migrated_audit(content) if name == AUDIT else content
        except _BAD_KEYS as error:
            raise _damaged(self.folder / name) from error

    def history(self) -> dict[str, list[float]]:
        """Read the columns of `metrics.csv`. An empty cell becomes NaN."""
        path = self.folder / METRICS
        try:
            with path.open(newline="", encoding="utf-8") as file:
                rows = list(csv.DictReader(file))
            return {name: [float(row[name] or "nan") for row in rows] for name in rows[0]}
        except (OSError, ValueError, TypeError, IndexError) as error:
            raise InputError(f"{path}: missing or damaged. Restore it, or run again.") from error


def write_result(folder: Path, result: dict[str, Any]) -> None:
    """Record the checksums of a run's files, and then mark it finished with `result.json`."""
    paths = sorted(path for pattern in _CHECKED for path in folder.glob(pattern))
    files = {path.relative_to(folder).as_posix(): file_checksum(path) for path in paths}
    files[RESULT] = checksum(RESULT, _json_bytes(result))
    write_json(folder / CHECKSUMS, {"format": 1, "files": files})
    write_json(folder / RESULT, result)


def write_extra(folder: Path, name: str, content: dict[str, Any]) -> None:
    """Add a file such as `audit.json` to a finished run, with its checksum if the run has any."""
    files = _recorded(folder)
    if files.pop(name, None):  # So that a stop between the writes leaves no wrong checksum.
        write_json(folder / CHECKSUMS, {"format": 1, "files": files})
    write_json(folder / name, content)
    if files:
        files[name] = file_checksum(folder / name)
        write_json(folder / CHECKSUMS, {"format": 1, "files": files})


def _recorded(folder: Path) -> dict[str, str]:
    """Read a run's checksums. One from before format 3 has none."""
    if not (folder / CHECKSUMS).exists():
        return {}
    files = read_json(folder / CHECKSUMS).get("files")
    if not (isinstance(files, dict) and RESULT in files):
        raise _damaged(folder / CHECKSUMS)
    return files


def read_run(folder: PathLike, reads_weights: bool = True) -> FinishedRun:
    """Open a finished run, verify its files, and migrate its result."""
    path = Path(folder, RESULT)
    if not path.is_file():
        raise InputError(f"{folder}: has no {RESULT}. Give the folder of a finished run.")
    result = read_json(path)
    if files := _recorded(Path(folder)):
        read = {
            name: own for name, own in files.items() if reads_weights or not name.endswith(MODEL)
        }
        removable = (MODEL, METRICS, PREDICTIONS, AUDIT, EXPLANATION, DECLARED)
        verify(Path(folder), read, CHECKSUMS, lambda name: name.endswith(removable))
    folder = Path(folder)
    _typed(result, path)  # The migration reads it too.
    try:
        result = migrated_result(result, folder / CONFIG, schema_files(folder))
    except _BAD_KEYS as error:
        raise _damaged(path) from error
    return FinishedRun(folder, _typed(result, path))


def _typed(result: dict[str, Any], path: Path) -> Result:
    try:
        return Result.model_validate(result)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or first["msg"].removeprefix("Value error, ")
        raise _damaged(path, f" ({place})") from error


def read_predictions(folder: Path) -> list[dict[str, str]]:
    """Read the rows of a run's `predictions.csv`."""
    try:
        with (folder / PREDICTIONS).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))
    except (OSError, ValueError) as error:
        raise InputError(f"{folder / PREDICTIONS}: missing or damaged. Restore it.") from error


def gave_one_answer(folder: Path) -> bool:
    """Whether the model predicted the same for everybody, within each outcome."""
    rows = read_predictions(folder)
    questions = [(row["source"], row["outcome"]) if "outcome" in row else () for row in rows]
    answers = {(asked, row["prediction"]) for asked, row in zip(questions, rows, strict=True)}
    return bool(rows) and len(answers) == len(set(questions))


def schema_files(folder: Path) -> list[str]:
    """List the schemas that a survey run or its export stored, in order."""
    return [str(file) for file in sorted((folder / SCHEMAS).glob("*.yaml"))]


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write a JSON file atomically. NaN and infinity are refused."""
    with replacing(path) as file:
        file.write(_json_bytes(content))


def _json_bytes(content: dict[str, Any]) -> bytes:
    return json.dumps(content, indent=2, allow_nan=False).encode() + b"\n"


def read_json(path: Path) -> dict[str, Any]:
    """Read one of FedMental's JSON files, and check the format that it names."""
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(path) from error
    if version not in KNOWN_FORMATS:
        raise InputError(
            f"{path}: is of format {version}, and this version reads 1 to {RUN_FORMAT}. Upgrade "
            "FedMental."
        )
    return content


def _damaged(path: Path, detail: str = "") -> InputError:
    return InputError(f"{path}: not FedMental's, or damaged{detail}. Restore it, or run again.")
