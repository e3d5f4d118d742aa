"""A result from before checksums can be damaged anywhere, and is then refused by name."""

import json
import shutil
from pathlib import Path

import pytest

import fedmental
from fedmental.errors import InputError
from fedmental.runs.folder import read_run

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
    run = read_run(STORED)
    assert run.record.model_dump(exclude_unset=True) == run.result
