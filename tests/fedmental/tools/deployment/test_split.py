"""A split server and its sites, each a thread here, over HTTPS on loopback."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import torch

import fedmental
from fedmental import InputError, TrainingError
from fedmental.cli.printing import print_scores
from fedmental.config.parsing import load_config
from fedmental.runs.stored_result import Result
from fedmental.tools.deployment.policy import Site, recipe_of
from fedmental.tools.deployment.site import split as split_site
from fedmental.tools.deployment.site.join import connection
from fedmental.tools.deployment.split_protocol import STEP_ROUTE
from lightning_modules.boundary import pack
from tests.fedmental.metrics.reference import assert_scores, pooled_macro_f1
from tests.fedmental.tools.deployment.made_up_sites import OFFICE, office
from tests.support import assert_same_model, is_listening, read_csv, write_csv


@pytest.fixture(autouse=True)
def _one_config_at_a_time(monkeypatch):
    """Reading one changes the working directory, which real sites do not share."""
    lock, config = threading.Lock(), Site.config

    def locked(site, recipe):
        with lock:
            return config(site, recipe)

    monkeypatch.setattr(Site, "config", locked)


@pytest.fixture
def options(tiny_llama):
    sizes = {f"data.{side}_samples": 8 for side in ("train", "validation", "test")}
    return sizes | {
        "prompts.model": tiny_llama,
        "prompts.max_tokens": 160,
        "prompts.max_new_tokens": 2,
        "trainer.batch_size": 4,
        "federation.rounds": 2,
        "stopping.monitor": "none",
    }


@pytest.fixture
def net(deployed, four_surveys, tiny_llama):
    shared = {"pretrained": [tiny_llama], "exact_evaluation": True}
    return deployed(
        **{name: shared | {"data": {"path": four_surveys[name]}} for name in ("ost", "sd")}
    )


def run_across(net, port, options, out, meanwhile=lambda: None, sites=("ost", "sd"), **more):
    with ThreadPoolExecutor() as pool:
        server = pool.submit(
            fedmental.coordinate,
            net / "coordinator",
            "surveys/split",
            options,
            out=out,
            **{"timeout": 60} | more,
        )
        while not (server.done() or is_listening(port)):
            time.sleep(0.05)
        meanwhile()
        joined = [pool.submit(fedmental.join, net / name, timeout=5) for name in sites]
        return server.result(), [one.exception() for one in joined]


@pytest.mark.parametrize("holder", ["server", "client"])
def test_two_sites_reach_the_in_process_weights_though_steps_are_sent_twice(
    net, port, options, four_surveys, tmp_path, holder, monkeypatch
):
    post = httpx.Client.post

    def twice(client, route, **request):
        first = post(client, route, **request)
        if first.headers.get("command") not in (None, "done"):
            assert post(client, route, **request).content == first.content
        return first

    monkeypatch.setattr(httpx.Client, "post", twice)
    options |= {"split.labels": holder}
    result, errors = run_across(net, port, options, tmp_path / "sites")
    assert errors == [None, None]
    together = {
        "data.path": [four_surveys[name] for name in ("ost", "sd")],
        "data.split_keys": [net / name / "split.key" for name in ("ost", "sd")],
        "shards.clients": 2,
        "shards.sources": "one",
    } | {f"data.{side}_samples": 16 for side in ("train", "validation", "test")}
    simulated = fedmental.run("surveys/split", options | together, out=tmp_path / "simulated")
    assert_same_model(tmp_path / "sites", tmp_path / "simulated")
    for part in ("test", "constant"):
        assert_scores(result[part], simulated[part], ["anls", "accuracy", "macro_f1"])
    rows = read_csv(tmp_path / "simulated" / "predictions.csv")
    assert result["test"]["macro_f1"] == pytest.approx(pooled_macro_f1(rows))
    assert "ost, sd" in fedmental.report(tmp_path / "sites").read_text()


def test_synthetic_respondents_train_unscored_where_no_real_answer_may_leave(
    deployed, port, options, tiny_llama, tmp_path, capsys
):
    policy = {"pretrained": [tiny_llama], "data": OFFICE, "epsilon": 1}
    net = deployed(north=policy)
    write_csv(net / "north" / "data.csv", office())
    options |= {"privacy.epsilon": 1, "privacy.mechanism": "synthetic", "stopping.monitor": "anls"}
    result, errors = run_across(net, port, options, tmp_path / "run", sites=["north"])
    assert errors == [None]
    assert result["steps"] == {"done": 2, "kept": 2}
    assert set(result["test"].values()) == {None}
    print_scores([Result.model_validate(result)])
    assert "n/a" in capsys.readouterr().out
    with pytest.raises(InputError, match="nothing to report"):
        fedmental.report(tmp_path / "run")
    export = fedmental.export(tmp_path / "run", out=tmp_path / "export")
    assert "differentially private" in (export / "model-card.md").read_text()


def test_strangers_and_bad_messages_are_refused_while_the_run_goes_on(
    net, port, options, deployed, tmp_path
):
    def misbehave():
        stranger = deployed("other", sd={"data": {"path": str(net)}}) / "sd"
        with pytest.raises(InputError, match="certificate is not from"):
            fedmental.join(stranger)
        shutil.copy(net / "sd" / "authority.pem", stranger)
        with pytest.raises(InputError, match="does not know this site"):
            fedmental.join(stranger)
        segments = torch.ones(1, 4, dtype=torch.int64)
        for content, cause in [
            (b"not tensors", "is not safetensors"),
            (bytes(2 * 10**7), "over the limit"),
            (pack({"activations": torch.zeros(1, 4, 31), "segments": segments}), "do not fit"),
            (pack({"activations": torch.zeros(1, 5, 32), "segments": segments}), "another shape"),
            (pack({"activations": torch.zeros(1, 4, 32) / 0, "segments": segments}), "not finite"),
        ]:
            with connection(Site.open(net / "sd")) as client:
                reply = client.post(STEP_ROUTE, content=content, headers={"request": "forward"})
            assert (reply.is_client_error, cause in reply.text) == (True, True)

    result, errors = run_across(net, port, options, tmp_path / "run", misbehave)
    assert (result["cost"]["client_updates"], errors) == (4, [None, None])


def unplug(monkeypatch, whom, after_rounds):
    call, rounds = split_site.Caller.call, {}

    def failing(self, request, data):
        if request == "learn" and rounds.get(self, 0) >= after_rounds and whom(self):
            raise ConnectionError("unplugged")
        command, reply = call(self, request, data)
        rounds[self] = rounds.get(self, 0) + (command == "send")
        return command, reply

    monkeypatch.setattr(split_site.Caller, "call", failing)


def test_a_site_that_leaves_does_not_stall_the_other(net, port, options, tmp_path, monkeypatch):
    token = (net / "ost" / "token").read_text()
    unplug(monkeypatch, lambda caller: token in caller._client.headers["authorization"], 1)
    result, errors = run_across(net, port, options, tmp_path / "run", timeout=4)
    assert (result["cost"]["client_updates"], result["steps"]["done"], errors[1]) == (3, 2, None)
    assert "The site ost left" in result["data"]["warnings"][0]


@pytest.mark.slow
def test_when_every_site_leaves_the_run_resumes_to_the_same_weights(
    net, port, options, tmp_path, monkeypatch
):
    run_across(net, port, options, tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="Every site has left"):
        unplug(patch, bool, 1)
        run_across(net, port, options, tmp_path / "broken", timeout=3)
    run_across(net, port, options, tmp_path / "broken", resume=True)
    assert_same_model(tmp_path / "whole", tmp_path / "broken")


def test_a_dry_run_names_a_refusal_and_synthetic_respondents_cross_the_cut(
    net, port, options, tmp_path
):
    policy = net / "sd" / "site.yaml"
    policy.write_text(policy.read_text().replace("epsilon: null", "epsilon: 1"))
    with pytest.raises(InputError, match=r"The site sd refused: .*mechanism synthetic"):
        run_across(net, port, options, None, dry_run=True)

    options |= {"privacy.epsilon": 1, "privacy.mechanism": "synthetic", "federation.rounds": 1}
    result, errors = run_across(net, port, options, tmp_path / "run")
    assert errors == [None, None]
    assert result["privacy"]["epsilon"] == pytest.approx(1, abs=0.01)
    assert fedmental.spent(net / "sd")["spent"] == pytest.approx(1, abs=0.01)


def test_a_deeper_cut_with_a_listed_head_trains_as_in_simulation(
    deployed, four_surveys, tiny_llama, options, port, tmp_path
):
    head = "tests.outside_heads.RunningSum"
    site = {
        "pretrained": [tiny_llama],
        "exact_evaluation": True,
        "data": {"path": four_surveys["sd"]},
    }
    net = deployed(sd=site | {"classes": ["lightning_modules.SplitLanguageModel", head]})
    options |= {"model.client_layers": 1, "model.head": head}
    _, errors = run_across(net, port, options, tmp_path / "real", sites=["sd"])
    assert errors == [None]
    alike = {"data.path": four_surveys["sd"], "data.split_keys": net / "sd/split.key"}
    fedmental.run("surveys/split", options | alike | {"shards.clients": 1}, out=tmp_path / "alike")
    assert_same_model(tmp_path / "real", tmp_path / "alike", atol=1e-4)

    recipe = recipe_of(load_config("surveys/split", options | {"model.head": "os.system"}))
    with pytest.raises(InputError, match="not among the policy's `classes`"):
        Site.open(net / "sd").checked(recipe)
