"""Any damage to a stored folder gives the right result, or a refusal that names the file."""

import errno
import os
import random
import shutil

import pytest

import fedmental
from fedmental import InputError


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = fedmental.examples(tmp_path_factory.mktemp("stored") / "files")
    path = folder / "clinics/south.csv"
    fedmental.schema(path, ["Needs support"], out=folder)
    options = {"data.path": path, "data.schema": folder / "south.yaml", "trainer.epochs": 3}
    fedmental.run("surveys/linear", options, out=folder / "run")
    fedmental.explain(folder / "run")
    fedmental.export(folder / "run", out=folder / "export", no_guarantee=True)
    return folder, path


def damaged(content, generator):
    at = generator.randrange(len(content))
    kind = generator.choice(["bit", "bit", "bit", "cut", "zeros", "lines", "empty"])
    if kind == "bit":
        return content[:at] + bytes([content[at] ^ 1 << generator.randrange(8)]) + content[at + 1 :]
    if kind == "lines":
        lines = content.splitlines(keepends=True)
        return b"".join(generator.sample(lines, len(lines)))
    return {
        "cut": content[:at],
        "zeros": content[:at] + bytes(9) + content[at + 9 :],
        "empty": b"",
    }[kind]


@pytest.mark.parametrize("trials", [25, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["run", "export"])
def test_random_damage(stored, tmp_path, kind, trials):
    (folder, path), generator = stored, random.Random(trials)
    expected = fedmental.predict(folder / kind, path)
    copy = shutil.copytree(folder / kind, tmp_path / kind)
    files = sorted(
        one
        for one in copy.rglob("*")
        if one.is_file() and "wandb" not in one.parts and one.stat().st_size
    )
    refused = 0
    for file in files * trials:
        whole = file.read_bytes()
        file.write_bytes(damaged(whole, generator))
        try:
            outcome = (
                fedmental.predict(copy, path)
                if "checkpoints" not in file.parts and file.suffix != ".md"
                else expected
            )
        except InputError as error:
            outcome = str(error)
        if isinstance(outcome, str):
            assert file.name in outcome
            refused += 1
        else:
            assert outcome == expected
        file.write_bytes(whole)
    assert refused > 3 * trials


def test_a_cut_table_of_predictions_is_not_reported(stored, tmp_path):
    run = shutil.copytree(stored[0] / "run", tmp_path / "run")
    lines = (run / "predictions.csv").read_text().splitlines(keepends=True)
    (run / "predictions.csv").write_text("".join(lines[:20]))
    with pytest.raises(InputError, match=r"predictions\.csv: damaged"):
        fedmental.report(run)


def test_other_line_endings_are_no_damage(stored, tmp_path):
    export = shutil.copytree(stored[0] / "export", tmp_path / "export")
    for file in export.rglob("*.yaml"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert fedmental.predict(export, stored[1]) == fedmental.predict(stored[0] / "run", stored[1])


@pytest.mark.parametrize("command", ["statement", "schema", "deploy", "export"])
def test_a_full_disk_leaves_nothing_in_the_way(stored, tmp_path, monkeypatch, command):
    out = tmp_path / "out"
    call = {
        "statement": lambda: fedmental.statement("posts/dp", out=out),
        "schema": lambda: fedmental.schema(stored[0] / "clinics", ["Needs support"], out=out),
        "deploy": lambda: fedmental.deploy(["a", "b"], out),
        "export": lambda: fedmental.export(stored[0] / "run", out=out, no_guarantee=True),
    }[command]

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        patch.setattr(type(out), "write_bytes", full)
        with pytest.raises(InputError, match="No space"):
            call()
    assert not [one for one in tmp_path.rglob("*") if one.is_file()]
    call()
    assert out.exists()
