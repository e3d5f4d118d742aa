"""Damage anywhere ends in the right result or a clear refusal, and limits are kept."""

import errno
import gzip
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedmental
from fedmental import InputError
from fedmental.cli import main
from fedmental.cli.commands import dispatch
from fedmental.config.settings import DataSettings
from fedmental.data import files
from fedmental.data.posts import loading as corpus_cache
from fedmental.data.posts.loading import load_corpus
from fedmental.features import ngrams
from fedmental.system import cache
from tests.fedmental.runs.test_resume import POSTS, with_a_disk_that_fills
from tests.support import ROOT, assert_same_model, made_up_posts, write_csv

DAMAGES = st.tuples(st.sampled_from(["cut", "flip", "zero", "lose"]), st.integers(0, 10**9))


def damage(path, kind, place):
    data = path.read_bytes()
    at = place * 7919 % len(data)
    changed = {
        "cut": data[:at],
        "flip": data[:at] + bytes([data[at] ^ 1 << place % 8]) + data[at + 1 :],
        "zero": data[:at] + bytes(64) + data[at + 64 :],
        "lose": data[:at] + data[at + 64 :],
    }
    path.write_bytes(changed[kind])


@pytest.fixture
def caching(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDMENTAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(corpus_cache, "LEAST_BYTES", 1)
    monkeypatch.setattr(ngrams, "_LEAST_CACHED_CHARACTERS", 1)
    return tmp_path / "cache"


def test_a_damaged_cache_is_made_again(caching, small_run, tmp_path):
    options = {"data.path": write_csv(tmp_path / "posts.csv", made_up_posts(100))}
    whole, result = small_run("posts/centralized", options)
    entries = sorted(caching.glob("*/*"))
    assert len({path.parent for path in entries}) == 2

    @settings(max_examples=8)
    @given(DAMAGES)
    def check(where):
        for path in entries:
            damage(path, *where)
        folder, again = small_run("posts/centralized", options)
        assert again["counts"] == result["counts"]
        assert_same_model(whole, folder, atol=0)

    check()


@given(st.binary(min_size=1, max_size=300), DAMAGES)
def test_a_cache_never_gives_other_bytes(value, where):
    def fetch():
        return cache.cached(entry, lambda: value, lambda f, v: f.write(v), lambda f: f.read())

    entry = f"test/{value.hex()[:100]}{len(value)}"
    fetch()
    damage(cache.cache_root() / entry, *where)
    assert fetch() == value


@pytest.mark.parametrize("fault", ["full", "not a folder"])
def test_a_cache_that_cannot_be_written_costs_only_time(caching, tmp_path, monkeypatch, fault):
    def fill(file, corpus):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "full":
        monkeypatch.setattr(corpus_cache, "_dump", fill)
    else:
        caching.write_text("")
    path = write_csv(tmp_path / "posts.csv", made_up_posts(100))
    assert len(load_corpus(DataSettings(path=str(path))).users) == 100
    assert not list(caching.glob("*/*"))


@pytest.mark.parametrize("strategy", [pytest.param("FedOpt", marks=pytest.mark.slow), "Scaffold"])
def test_a_damaged_checkpoint_is_refused_by_name_or_ends_the_same(strategy, tmp_path, monkeypatch):
    config, options = "posts/fedavg", POSTS | {"federation.rounds": 3, "strategy": strategy}
    stopped, out = tmp_path / "stopped", tmp_path / "run"
    fedmental.run(config, options, out=tmp_path / "whole")
    with monkeypatch.context() as patch:
        next(filter(None, with_a_disk_that_fills(patch, config, options, out)))
    out.rename(stopped)
    names = sorted(
        path.relative_to(stopped)
        for path in (stopped / "checkpoints").rglob("*")
        if path.is_file() and path.name != "lock"
    )
    refused = []

    @settings(max_examples=12)
    @given(st.sampled_from(names), DAMAGES)
    def check(name, where):
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(stopped, out)
        damage(out / name, *where)
        try:
            fedmental.run(config, options, out=out, resume=True)
        except InputError as error:
            refused.append((str(error), f"{out / name}: damaged"))
        else:
            assert_same_model(tmp_path / "whole", out, atol=0)

    check()
    assert refused
    assert all(message.startswith(start) for message, start in refused)


def test_predict_writes_whole_or_not_at_all(small_run, tmp_path, monkeypatch):
    def fill(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder, _ = small_run("posts/centralized")
    posts = write_csv(tmp_path / "posts.csv", made_up_posts())
    (out := tmp_path / "out.csv").write_text("earlier")
    monkeypatch.setattr("os.fsync", fill)
    assert main(["predict", str(folder), str(posts), "--out", str(out)]) == 2
    assert out.read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"posts.csv", "out.csv"}


@pytest.mark.slow
def test_ctrl_c_exits_with_130_and_no_traceback(tmp_path):
    command = [sys.executable, "-m", "fedmental", "run", "posts/centralized", f"--out={tmp_path}"]
    command += ["--trainer.epochs=100000", "--stopping.monitor=none", "--data.synthetic_users=60"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (tmp_path / "metrics.csv").exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors) == (130, False)


def aliased(levels, width):
    lists = [f"&a0 [{', '.join('x' * width)}]"]
    lists += [f"&a{n} [{', '.join([f'*a{n - 1}'] * width)}]" for n in range(1, levels)]
    return f"[{', '.join(lists)}]"


@given(
    st.one_of(
        st.builds(aliased, st.integers(9, 30), st.integers(6, 20)),
        st.integers(60, 5000).map(lambda depth: "[" * depth + "]" * depth),
        st.just("&self [*self]"),
    ),
    st.sampled_from(["config", "study", "schema", "option"]),
)
def test_yaml_that_would_grow_without_bound_is_refused(tmp_path_factory, value, use):
    folder = tmp_path_factory.mktemp("t")
    (path := folder / "file.yaml").write_text(f"name: {value}\n")
    table = write_csv(folder / "table.csv", made_up_posts(4))
    attempts = {
        "config": lambda: fedmental.run(path, out=folder / "run"),
        "study": lambda: fedmental.sweep(path, out=folder / "run"),
        "schema": lambda: fedmental.inspect(table, schema=str(path)),
        "option": lambda: dispatch(["run", "posts/centralized", "--data.path", value]),
    }
    with pytest.raises(InputError, match="the limit of"):
        attempts[use]()


@pytest.mark.parametrize("suffix", ["csv.gz", "zip"])
def test_a_small_archive_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 2**20)
    text = b"user_id,text,label\n" + (b"a," + b"word " * 1000 + b",control\n") * 1000
    path = tmp_path / f"posts.{suffix}"
    if suffix == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("posts.csv", text)
    else:
        path.write_bytes(gzip.compress(text))
    with pytest.raises(InputError, match="unpacks"):
        fedmental.inspect(path)


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_bfloat16_on_a_cpu_without_it_is_warned_of(has_bfloat16, monkeypatch, caplog, small_run):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx512_bf16": has_bfloat16})
    small_run("posts/centralized", {"trainer.precision": "bf16-mixed", "trainer.epochs": 1})
    assert ("no bfloat16 instructions" in caplog.text) != has_bfloat16
