"""A result from before checksums can be damaged anywhere, and is then refused by name."""

import json
import shutil
from pathlib import Path

import pytest

import fedmental
from fedmental.errors import InputError
from fedmental.runs.folder import read_run
from fedmental.runs.migration import migrated_result
from fedmental.tools.reports.caveats import privacy_caveats
from fedmental.tools.reports.cells import read_study

STORED = Path(__file__).parents[3] / "stored" / "format-2" / "posts-dp"


@pytest.mark.parametrize("is_removed", [True, False])
@pytest.mark.parametrize(
    "key",
    ["seed", "data", "data.sources", "test", "test.macro_f1", "constant.accuracy", "privacy.trust"],
)
def test_a_missing_or_damaged_key_names_the_file(tmp_path, key, is_removed):
    path = shutil.copytree(STORED, tmp_path / "run") / "result.json"
    result = json.loads(path.read_text())
    section, _, name = key.rpartition(".")
    holder = result[section] if section else result
    del holder[name]
    if not is_removed:
        holder[name] = "damaged"
    path.write_text(json.dumps(result))
    with pytest.raises(InputError, match=rf"result\.json: .*\({key}"):
        fedmental.report(path.parent)


def test_keys_that_have_no_type_are_kept():
    stored = json.loads((STORED / "result.json").read_text())
    migrated = migrated_result(stored, STORED / "config.yaml", [])
    assert read_run(STORED).record.model_dump(exclude_unset=True) == migrated


@pytest.mark.parametrize(
    "damage", [{"mechanism": "skellam"}, {"noise_multiplier": 0}, {"count": "x"}, {"epsilon": None}]
)
def test_a_damaged_release_is_refused(tmp_path, damage):
    for name in ("one", "two"):  # Only several runs' releases are composed.
        path = shutil.copytree(STORED, tmp_path / name) / "result.json"
    result = json.loads(path.read_text())
    result["privacy"]["releases"][0] |= damage
    path.write_text(json.dumps(result))
    with pytest.raises(InputError, match=r"privacy\.releases"):
        privacy_caveats(read_study(tmp_path))
