import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from fedmental.cli import main
from tests.support import made_up_posts, write_csv


@pytest.fixture
def posts(tmp_path):
    return str(write_csv(tmp_path / "posts.csv", made_up_posts()))


@pytest.mark.slow
def test_the_demo_compares_the_settings(tmp_path, capsys, caplog):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    printed, progress = capsys.readouterr()
    assert "warning" not in progress.lower()
    assert not [record for record in caplog.records if record.levelname != "INFO"]
    assert "synthetic test users" in printed
    assert "constant answer" in printed
    assert "synthetic users" in (tmp_path / "report.html").read_text()
    results = [json.loads(path.read_text()) for path in tmp_path.glob("*/result.json")]
    gain = {one["name"]: one["test"]["macro_f1"] - one["constant"]["macro_f1"] for one in results}
    assert gain.pop("posts/dp-paper") < gain["posts/dp"] - 0.2
    split = next(one for one in results if one["name"] == "surveys/split")
    assert all(size % 10 == 0 for size in split["shards"]), "the two take equal steps"
    assert sum(split["shards"]) == split["counts"]["train"] == 800
    assert abs(gain["surveys/split"] - gain["surveys/lora"]) < 0.1
    assert len(gain) == 10
    assert min(gain[name] for name in gain if name.startswith("posts")) > 0.3
    assert min(gain.values()) > 0.15


def test_inspect_run_predict_report(posts, tmp_path, capsys):
    assert main(["inspect", posts, "--json", "--data.clean", "false"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["users"], summary["posts"]) == (40, 80)
    assert main(["inspect", posts]) == 0
    assert "Classes: control 20, depression 20" in capsys.readouterr().out

    out = str(tmp_path / "run")
    options = ["--data.path", posts, "--federation.rounds", "2", "--out", out]
    assert main(["run", "--seed", "3", "posts/dp-fedavg", *options]) == 0
    printed = capsys.readouterr()
    assert "constant answer" in printed.out
    assert all(word in printed.err for word in ("2/2", "round", "F1 ", "epsilon 0.999"))

    assert main(["predict", out, posts]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], len(lines)) == ("id,prediction,score_control,score_depression", 41)
    assert main(["report", out]) == 0
    assert (tmp_path / "run" / "report.html").exists()


def test_print_config(capsys):
    assert main(["run", "posts/fedprox", "--print_config", "--strategy.mu", "0.5"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["strategy"]["init_args"]["mu"] == 0.5


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["fly"],
        ["run"],
        ["run", "posts/fedavg", "--no.such", "1"],
        ["run", "posts/fedavg", "--seed", "many"],
        ["run", "posts/fedavg", "--data.path", ""],
        ["inspect", "absent.csv"],
        ["inspect", "absent.csv", "--data.classes", "some"],
        ["predict", "absent", "absent.csv"],
        ["report", "absent"],
    ],
)
def test_bad_input_exits_2_with_one_message(arguments, capsys):
    assert main(arguments) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)


def test_help_and_inspect_do_not_import_torch(posts):
    script = (
        "import sys; from fedmental.cli import main;"
        f"assert main(['run', '--help']) == main(['inspect', {posts!r}]) == 0;"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "--privacy.epsilon" in done.stdout


def test_a_gated_model_says_how_to_get_access(tmp_path):
    class GatedHub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

        do_GET = do_HEAD

    with ThreadingHTTPServer(("127.0.0.1", 0), GatedHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        mock = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "fedmental", "run", "paper/mentalbert"]
        done = subprocess.run(
            command, env=os.environ | mock, cwd=tmp_path, capture_output=True, text=True
        )
        hub.shutdown()
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert "access at https://huggingface.co/mental/mental-bert-base-uncased" in done.stderr
    assert "hf auth login" in done.stderr
