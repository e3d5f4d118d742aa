"""Options that are repeated, long or quoted, and the folders and files that commands write."""

import json
import stat

import pytest
import yaml

from fedmental.cli import main
from fedmental.data.files import as_paths
from fedmental.errors import InputError
from fedmental.runs.folder import check_unused
from fedmental.system.writing import staged, write_folder
from fedmental.tools.declaring import _set_key
from tests.support import read_csv, write_csv

LONG = "If so, " + "for how very long " * 15 + "?"


@pytest.mark.parametrize(
    "command",
    [
        "describe a.csv --out x --by age --by sex",
        "regress a.csv --out x --predictors a --outcome b --outcome=c",
        "run posts/dp --data.path a.csv --data.path b.csv",
        "run posts/dp --model.learning_rate 1 --model.init_args.learning_rate 2",
        "inspect a.csv --data.text_column title --data.text_column body",
        "schema a.csv --id a --id b",
        "export run --out a --out b",
    ],
)
def test_an_option_with_two_values_is_refused(command, capsys):
    assert main(command.split()) == 2
    assert "is given twice" in capsys.readouterr().err


def test_predictors_may_be_repeated_long_and_quoted(tmp_path, monkeypatch):
    rows = [[n % 37 + 18, n * 7 % 23 + 0.5, n * 11 % 41 + 0.25] for n in range(150)]
    survey = write_csv(tmp_path / "survey.csv", [["age", LONG, "weight"], *rows])
    (out := tmp_path / "fit").mkdir()
    monkeypatch.chdir(out)
    predictors = ["--predictors", "age", "--predictors", f"['{LONG}']"]
    assert main(["regress", str(survey), "--outcome", "weight", *predictors, "--out", "."]) == 0
    assert [row["term"] for row in read_csv(out / "coefficients.csv")][1:] == ["age", LONG]


def test_a_list_is_split_only_at_commas_outside_quotes():
    assert as_paths("[a b, 'c, d', it's, \"e, f\" ]") == ["a b", "c, d", "it's", "e, f"]
    names = ['say "so", then', "\u00e9", LONG]
    assert as_paths(json.dumps(names)) == names


def test_an_empty_folder_stays_the_same_folder(tmp_path):
    (real := tmp_path / "real").mkdir(mode=0o750)
    (link := tmp_path / "link").symlink_to(real)
    before = real.stat()
    write_folder(link, {"a.csv": b"1", "more/b.csv": b"2"})
    assert link.is_symlink()
    assert (real.stat().st_ino, real.stat().st_mode) == (before.st_ino, before.st_mode)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in real.iterdir()}
    assert modes == {"a.csv": 0o600, "more": 0o700}


def test_what_appears_in_a_folder_meanwhile_is_not_overwritten(tmp_path):
    def write():
        with staged(tmp_path) as folder:
            (folder / "a").write_text("ours")
            (tmp_path / "a").write_text("theirs")

    with pytest.raises(InputError, match="--out"):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_a_folder_that_cannot_be_made_is_refused_beforehand(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="not a folder that you can write to"):
        check_unused(tmp_path / "file" / "out")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "name: \u00e9  # kept",
        "---\nname: a  # kept\n...\n",
        '{\n "name": "a"\n} # kept',
        '{"name": "a", "labels": []} # kept',
        "  name: a\r\n  ask: |\r\n    Why?\r\n# kept\r\n",
        "'labels':\n- old\n- older\n# kept\nname: a\n",
        "labels: []  # kept\nname: a\n",
        "labels:\nname: a # kept\n",
    ],
)
def test_declaring_changes_one_key_and_nothing_else(tmp_path, text, encoding):
    (real := tmp_path / "real.yaml").write_bytes(text.encode(encoding))
    real.chmod(0o664)
    (link := tmp_path / "link.yaml").symlink_to(real)
    _set_key([link], "labels", '["x", "y"]')
    changed = real.read_bytes().decode(encoding)
    assert yaml.safe_load(changed) == yaml.safe_load(text) | {"labels": ["x", "y"]}
    assert "# kept" in changed
    assert link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o664


def test_a_file_that_would_be_damaged_is_left_alone_with_the_others(tmp_path):
    texts = {tmp_path / "a": "name: a\n", tmp_path / "b": "public: &no false\nother: *no\n"}
    for path, text in texts.items():
        path.write_text(text)
    with pytest.raises(InputError, match="cannot be changed safely"):
        _set_key(list(texts), "public", "true")
    assert {path: path.read_text() for path in texts} == texts
