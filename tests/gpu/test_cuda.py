"""Every setting on CUDA, or on its stand-in, with tiny models, against the CPU's result."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import fedmental
from lightning_modules import LinearClassifier
from tests.support import assert_same_model, encoder_options, read_csv

DEVICE = "cuda"
FEW = {"data.train_samples": 24, "data.validation_samples": 4}

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _without_dropout(monkeypatch):
    """The two devices draw different masks from one seed."""
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda inputs, *_, **__: inputs)


@pytest.fixture(scope="module")
def steady_encoder(tiny_encoder, tmp_path_factory):
    """Fused attention has a dropout of its own."""
    folder = shutil.copytree(tiny_encoder, tmp_path_factory.mktemp("steady") / "encoder")
    path = Path(folder, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"attention_probs_dropout_prob": 0}))
    return str(folder)


def on_both(run, config, options):
    reference = run(config, options | {"trainer.device": "cpu"})
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    found = run(config, options | {"trainer.device": DEVICE})
    assert torch.cuda.max_memory_allocated() > held, "the run never used the GPU"
    assert found[1]["privacy"] == reference[1]["privacy"]
    return reference[0], found[0]


def assert_same_answers(first, second, share=0.9):
    """A near tie can fall either way."""
    pairs = zip(*(read_csv(one / "predictions.csv") for one in (first, second)), strict=True)
    alike = [one["prediction"] == other["prediction"] for one, other in pairs]
    assert sum(alike) >= share * len(alike) > 0


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("posts/centralized", {}),
        ("posts/fedavg", {}),
        ("posts/fedavg", {"federation.client_loop": "trainer", "federation.fraction": 0.1}),
        ("posts/fedavg", {"strategy": "strategies.Scaffold", "federation.local_epochs": 2}),
        ("posts/fedprox", {}),
        ("posts/fedopt", {}),
        ("posts/dp-fedavg", {}),
        ("posts/dp-paper", {}),
        ("posts/dp-sgd", {}),
        ("posts/dp", {"features.encoder": None, "federation.rounds": 2}),
    ],
    ids=str,
)
def test_posts(small_run, config, options):
    folders = on_both(small_run, config, options)
    assert_same_model(*folders, atol=1e-3)
    assert_same_answers(*folders)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model.gradient_checkpointing": True, "model.tuning": "lora"},
        {"setting": "federated", "federation.fraction": 0.1},
    ],
    ids=str,
)
def test_encoders(small_run, steady_encoder, options):
    # Adam would turn the rounding of a zero gradient into a whole step.
    plain = {"model.optimizer": "sgd", "model.learning_rate": 0.1}
    folders = on_both(small_run, "posts/encoder", encoder_options(steady_encoder) | plain | options)
    assert_same_model(*folders, atol=1e-4)


@pytest.mark.parametrize("config", ["posts/linear", "posts/dp"])
def test_sentence_embeddings(small_run, tiny_encoder, config):
    options = encoder_options(tiny_encoder) | {"features.int8": False}
    assert_same_answers(*on_both(small_run, config, options))


def test_a_tensor_on_the_wrong_device_is_found():
    with pytest.raises(RuntimeError, match="device"):
        torch.ones(2, device=DEVICE) + torch.ones(2)


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("surveys/zero-shot", {}),
        ("surveys/few-shot", {"prompts.shots": 2}),
        ("surveys/lora", {"model.gradient_checkpointing": True}),
        ("surveys/fedavg", {}),
        pytest.param("surveys/split", {}, marks=pytest.mark.slow),
        ("surveys/split", {"split.labels": "client", "split.clip_norm": 1, "split.noise_ratio": 1}),
        ("surveys/ft-transformer", {"prompts.model": None, "trainer.epochs": 2}),
    ],
    ids=str,
)
def test_surveys(survey_run, config, options):
    folders = on_both(survey_run, config, FEW | options | {"stopping.monitor": "none"})
    assert_same_answers(*folders)
    if "shot" not in config:
        assert_same_losses(*folders, tolerance=1e-3)


@pytest.mark.parametrize(
    "config", [pytest.param("surveys/lora", marks=pytest.mark.slow), "surveys/split"]
)
def test_the_papers_precision(survey_run, config):
    options = FEW | {"data.test_samples": 4}
    options |= {"trainer.precision": "bf16-mixed", "model.weights": "bfloat16"}
    assert_same_losses(*on_both(survey_run, config, options), tolerance=0.05)


def assert_same_losses(first, second, tolerance):
    """Losses, and not weights, which Adam moves by a whole step where a gradient is near zero."""
    for name in ("train_loss", "validation_loss"):
        expected, found = (
            [float(row[name]) for row in read_csv(one / "metrics.csv")] for one in (first, second)
        )
        assert expected
        assert found == pytest.approx(expected, rel=tolerance)


def test_the_client():
    torch.manual_seed(0)
    loader = DataLoader(list(zip(torch.randn(8, 4), torch.randint(2, (8,)), strict=True)), 2)
    replies = []
    for device in ("cpu", DEVICE):
        model = LinearClassifier(4, 2, optimizer="sgd")
        client = fedmental.LightningClient(model, loader, accelerator=device)
        replies.append(client.fit(client.get_parameters(), {"proximal_mu": 1.0}))
    torch.testing.assert_close(*replies, rtol=0, atol=1e-5)
