"""The package as others get it, run from outside the checkout."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_shipped_configs(source, tmp_path):
    def call(*command):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    pip, package = [sys.executable, "-m", "pip", "--quiet"], f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", package)
        (package,) = tmp_path.glob("*.whl")
    call(*pip, "install", "--no-deps", "--target", "site", package)
    script = "from fedmental.config.files import shipped_configs as s; print(s()['posts/dp'])"
    assert call(sys.executable, "-c", script).startswith(str(tmp_path / "site"))

    command = tmp_path / "site" / "bin" / "fedmental"
    assert "surveys/split" in call(command, "demo")
    assert "constant answer" in call(command, "run", "posts/fedopt", "--federation.rounds=2")
    assert "posts/dp" in call(command, "sweep", "studies/privacy-cost", "--dry-run")
