"""Noise is secret unless the user asks for it to be seeded."""

import pytest
import torch

import fedmental
from fedmental import InputError
from fedmental.config.files import shipped_configs
from fedmental.config.parsing import dump_config, load_config
from tests.support import assert_same_model, read_csv, saved_weights

POSTS = {"data.synthetic_users": 60, "features.buckets": 64, "stopping.monitor": "none"}
POSTS |= {"trainer.epochs": 2, "federation.rounds": 12, "features.encoder": None}
SURVEYS = {"data.synthetic_users": 120, "trainer.epochs": 1, "privacy.epsilon": 2}
PRIVATE = {
    "central": ("posts/dp", POSTS),
    "distributed": ("posts/dp", POSTS | {"privacy.trust": "distributed", "federation.nodes": 3}),
    "local": ("posts/dp-paper", POSTS),
    "dp-sgd": ("posts/dp-sgd", POSTS),
    "respondents": ("surveys/dp", SURVEYS),
    "randomised": ("surveys/linear", SURVEYS),
    "synthetic": ("surveys/linear", SURVEYS | {"privacy.mechanism": "synthetic"}),
}


def are_alike(first, second):
    one, other = saved_weights(first), saved_weights(second)
    return all(torch.equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize("kind", PRIVATE)
def test_a_private_model_cannot_be_trained_again_but_its_split_repeats(kind, tmp_path):
    for name in ("first", "second"):
        result = fedmental.run(*PRIVATE[kind], out=tmp_path / name)
    assert result["privacy"]["noise"] == "secure"
    assert not are_alike(tmp_path / "first", tmp_path / "second")
    tested = [read_csv(tmp_path / name / "predictions.csv") for name in ("first", "second")]
    assert [row["id"] for row in tested[0]] == [row["id"] for row in tested[1]]


def test_noise_at_the_cut_is_secret_too(survey_run):
    noisy = {"split.clip_norm": 1, "split.noise_ratio": 1, "federation.rounds": 1}
    noisy |= {"privacy.noise": "secure", "data.train_samples": 8, "data.test_samples": 2}
    assert not are_alike(*(survey_run("surveys/split", noisy)[0] for _ in range(2)))


def test_seeded_noise_repeats_and_is_called_simulated(tmp_path, capsys):
    for name in ("first", "second"):
        result = fedmental.run("posts/dp", POSTS | {"privacy.noise": "seeded"}, out=tmp_path / name)
    assert are_alike(tmp_path / "first", tmp_path / "second")
    assert "simulated" in " ".join(result["privacy"]["warnings"])
    assert "simulated epsilon" in capsys.readouterr().err


def test_no_shipped_config_seeds_its_noise():
    assert not any("seeded" in path.read_text() for path in shipped_configs().values())


@pytest.mark.parametrize(
    ("text", "overrides", "noise"),
    [
        ("privacy: {epsilon: 1}", {"seed": 3}, "secure"),
        ("format: 2\nprivacy: {epsilon: 1}", {}, "secure"),
        ("privacy: {epsilon: 1, noise: seeded}", {}, "seeded"),
        ("privacy: {noise: seeded}", {"privacy.epsilon": 1}, "seeded"),
        # As an open run of an earlier release stored it.
        ("privacy: {epsilon: null, noise: seeded}", {"privacy.epsilon": 1}, "secure"),
    ],
)
def test_only_asking_seeds_the_noise(tmp_path, text, overrides, noise):
    (path := tmp_path / "own.yaml").write_text(text)
    config = load_config(path, overrides)
    assert config.privacy.noise == noise
    path.write_text(dump_config(config))
    assert load_config(path) == config


def test_secure_noise_without_an_epsilon_is_refused():
    with pytest.raises(InputError, match=r"Give --privacy\.epsilon"):
        load_config("posts/fedavg", {"privacy.noise": "secure"})


def test_a_sweep_with_secret_noise_audits_and_goes_on(tmp_path):
    (study := tmp_path / "study.yaml").write_text("configs: [posts/dp-fedavg]\naudit: true")
    options = POSTS | {"federation.rounds": 3}
    first = fedmental.sweep(study, options, out=tmp_path / "sweep")
    (run,) = first["runs"]
    model = tmp_path / "sweep" / run["folder"] / "model.safetensors"
    before = model.read_bytes()
    assert run["error"] is None
    assert model.with_name("audit.json").exists()
    assert fedmental.sweep(study, options, out=tmp_path / "sweep") == first
    assert model.read_bytes() == before


@pytest.mark.slow
def test_ray_workers_train_on_the_answers_that_the_run_drew(tmp_path):
    options = SURVEYS | {"federation.rounds": 1, "shards.clients": 2, "federation.runtime": "ray"}
    # No dropout and one batch: their seeds are secret too, and would part the two runs.
    options |= {"setting": "federated", "privacy.mechanism": "randomised-response"}
    fedmental.run("surveys/linear", options, out=tmp_path / "ray")
    (tmp_path / "here" / "checkpoints").mkdir(parents=True)
    drawn = "checkpoints/responses.json"
    (tmp_path / "here" / drawn).write_bytes((tmp_path / "ray" / drawn).read_bytes())
    options["federation.runtime"] = "in-process"
    fedmental.run("surveys/linear", options, out=tmp_path / "here", resume=True)
    assert_same_model(tmp_path / "ray", tmp_path / "here", atol=1e-5)
    fedmental.run("surveys/linear", options, out=tmp_path / "anew")
    with pytest.raises(AssertionError):
        assert_same_model(tmp_path / "ray", tmp_path / "anew", atol=1e-5)
