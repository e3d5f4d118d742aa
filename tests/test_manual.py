"""The README and the tutorials do what they say, and the generated pages are current."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

README = ROOT / "README.md"
TUTORIALS = sorted((ROOT / "docs" / "tutorials").glob("*.md"))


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
    assert "aggregate_fit: received 2 results and 0 failures" in printed
    assert "REFUSED" not in log.read_text()
