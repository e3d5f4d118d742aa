"""The README and the tutorials do what they say, and the generated pages are current."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, read_csv

README = ROOT / "README.md"
TUTORIALS = [ROOT / "docs" / "tutorials" / f"{name}.md" for name in ("posts", "surveys")]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


def run(command, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | variables
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, f"{command}\n{done.stderr[-2000:]}"
    return done.stdout + done.stderr


def words_of(text):
    return set(re.findall(r"[a-z]{4,}", text.lower()))


def test_the_generated_reference_is_current():
    tool = runpy.run_path(str(ROOT / "docs" / "tools" / "reference.py"))
    for name, page in tool["pages"]().items():
        assert (tool["FOLDER"] / name).read_text("utf-8") == page, "Run `make docs`."


@pytest.mark.parametrize("page", [README, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_outside_the_site_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#]+)(?:#([^)]+))?\)", page.read_text("utf-8"))
    assert links
    for file, anchor in links:
        assert (ROOT / file).exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", (ROOT / file).read_text("utf-8"))
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ]


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_prints_what_it_shows(page, tmp_path):
    steps = re.findall(r"(?ms)^```sh\n(.*?)^```\n\n```text\n(.*?)^```", page.read_text("utf-8"))
    assert len(steps) == len(blocks(page, "sh")) > 5
    for commands, shown in steps:
        printed = run(["sh", "-ec", commands], tmp_path)
        # Secure noise changes the figures, and now and then a word with them.
        assert len(words_of(shown) - words_of(printed)) <= 0.1 * len(words_of(shown)), printed


@pytest.mark.slow
def test_a_new_method_gets_a_table_that_latex_compiles(tmp_path):
    page = ROOT / "docs" / "tutorials" / "method.md"
    for name, language in (("mine.py", "python"), ("study.yaml", "yaml"), ("paper.tex", "latex")):
        (tmp_path / name).write_text(*blocks(page, language))
    assert "deprecat" not in run(["sh", "-ec", "".join(blocks(page, "sh"))], tmp_path).lower()
    rows = read_csv(tmp_path / "runs/feddyn/report-files/methods.csv")
    (row,) = [one for one in rows if (one["method"], one["metric"]) == ("FedDyn", "macro_f1")]
    assert float(row["low"]) < float(row["difference"]) < float(row["high"])
    assert float(row["mean"]) > 0.6
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on PATH")
    run(["pdflatex", "-halt-on-error", "paper.tex"], tmp_path)


@pytest.mark.slow
def test_a_defence_is_trained_and_audited_from_its_page(tmp_path):
    page = ROOT / "docs" / "how-to" / "split.md"
    (tmp_path / "mine.py").write_text("".join(blocks(page, "python")))
    run(["sh", "-ec", "".join(blocks(page, "sh"))], tmp_path)
    attacks = json.loads((tmp_path / "runs/noise/audit.json").read_text())["token_attacks"]
    assert 0.1 < min(attacks.values()) <= max(attacks.values()) < 0.95
    assert list(attacks) == ["inversion", "ByAngle"]


@pytest.mark.slow
def test_the_readmes_commands_run(tmp_path):
    (commands,) = blocks(README, "sh")
    assert re.findall(r"(?m)^make (\w+)", commands) == ["demo", "test"]
    # `make test` is these tests themselves.
    recipe = run(["make", "--dry-run", "--old-file=.venv/.ready", "demo"], ROOT)
    (demo,) = re.findall(r"(?m)^\.venv/bin/(.*)", recipe)
    run(demo.split(), tmp_path)
    assert list(tmp_path.rglob("report.html"))


@pytest.mark.slow
def test_the_readmes_python_trains_both_ways_and_stays_on_loopback(tmp_path):
    (code,) = blocks(README, "python")
    log = tmp_path / "network.log"
    guard = {"PYTHONPATH": str(ROOT / "tests" / "network_guard"), "NETWORK_LOG": str(log)}
    printed = run([sys.executable, "-c", code], tmp_path, **guard)
    assert "`max_epochs=10` reached" in printed
    assert "aggregate_train: Received 2 results and 0 failures" in printed
    assert "deprecat" not in printed.lower()
    assert "REFUSED" not in log.read_text()
