"""Every shipped module under a Trainer that knows nothing of FedMental."""

import threading
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning import Trainer
from sklearn.metrics import f1_score
from torch.utils.data import DataLoader

import fedmental
import lightning_modules
from lightning_modules import (
    EncoderClassifier,
    LinearClassifier,
    LoraLanguageModel,
    SplitLanguageModel,
)
from lightning_modules.metrics import classification_metrics
from tests.support import encoder_options, save_tiny_encoder, survey_prompts

pytestmark = pytest.mark.filterwarnings("ignore:.*(LeafSpec|workers|logging interval)")

QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}
UNSAVED = QUIET | {"logger": False, "enable_checkpointing": False}


def batches(*items):
    return DataLoader(items, batch_size=None, collate_fn=tuple)


@pytest.mark.parametrize("name", sorted(set(lightning_modules.__all__) - {"Classifier"}))
def test_it_trains_scores_predicts_and_reloads(name, tmp_path, tiny_encoder, tiny_llama):
    posts = {"data.synthetic_users": 40}
    surveys = {"data.train_samples": 16, "data.validation_samples": 4, "data.test_samples": 4}
    prompts = surveys | {"prompts.model": tiny_llama, "shards.clients": 2}
    no_noise = {"features.encoder": None, "privacy.epsilon": None}
    config, options = {
        "LinearClassifier": ("posts/centralized", posts),
        "MarkerClassifier": ("posts/dp-closed-form", posts | no_noise),
        "SequenceClassifier": ("posts/sequence", posts | {"features.encoder": None}),
        "CentredClassifier": ("surveys/linear", surveys),
        "EncoderClassifier": ("posts/encoder", posts | encoder_options(tiny_encoder)),
        "HeadFirstEncoder": ("posts/encoder", posts | encoder_options(tiny_encoder)),
        "TabularClassifier": ("surveys/ft-transformer", surveys),
        "LoraLanguageModel": ("surveys/lora", prompts),
        "SplitLanguageModel": ("surveys/split", prompts),
    }[name]
    data = fedmental.datamodule(config, options)
    model_class = getattr(lightning_modules, name)
    model = model_class(**data.model_arguments, learning_rate=0.01)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    trainer = Trainer(max_epochs=1, default_root_dir=tmp_path, **QUIET)
    trainer.fit(model, data)
    assert trainer.callback_metrics["train_loss"] > 0
    assert any(not value.equal(before[key]) for key, value in model.state_dict().items())
    (validated,) = trainer.validate(model, data, verbose=False)
    assert "validation_loss" in validated
    assert all(key.startswith("validation_") for key in validated)
    tested = trainer.test(model, data, verbose=False)
    predicted = trainer.predict(model, data)
    assert sum(map(len, predicted)) == len(data.test_dataset)

    path = trainer.checkpoint_callback.best_model_path
    model_class.load_from_checkpoint(path)
    again = model_class.load_from_checkpoint(path, weights_only=True)
    assert again.hparams["learning_rate"] == 0.01
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert trainer.test(again, data, verbose=False) == tested


def test_a_subclass_reloads_with_its_own_plain_arguments(tmp_path):
    class Mine(LinearClassifier):
        def __init__(self, width, folder, lock=None, **options):
            super().__init__(2 * width, num_classes=2, **options)

    model = Mine(2, Path("somewhere"), threading.Lock(), learning_rate=0.5)
    trainer = Trainer(max_epochs=1, **UNSAVED)
    batch = torch.ones(1, 4), torch.tensor([1])
    trainer.fit(model, batches(batch))
    trainer.save_checkpoint(tmp_path / "mine.ckpt")
    again = Mine.load_from_checkpoint(tmp_path / "mine.ckpt", weights_only=True)
    assert again.hparams == {"width": 2, "folder": "somewhere", "lock": None, "learning_rate": 0.5}
    # The Trainer is still attached to the first, though it no longer runs.
    assert model.training_step(batch, 0) == again.training_step(batch, 0)


@pytest.mark.parametrize("model_class", [LoraLanguageModel, SplitLanguageModel])
def test_language_models_score_by_token_and_predict_without_the_answer(model_class, tiny_llama):
    prompts = survey_prompts(tiny_llama, {"split.labels": "client"})
    rows = [0, 1, 2, 20, 21]
    model = model_class(tiny_llama)
    trainer = Trainer(**UNSAVED)
    (logged,) = trainer.test(model, batches(prompts[rows[:1]], prompts[rows[1:]]), verbose=False)
    whole = LoraLanguageModel(tiny_llama).training_step(prompts[rows], 0)
    assert logged["test_loss"] == pytest.approx(whole.item(), rel=1e-5)
    (answers,) = trainer.predict(model, batches(prompts[rows]))
    assert answers == model.generate(prompts.take(rows), [model.trunk.body.config.eos_token_id], 12)


def test_scoring_a_split_model_sends_nothing_and_draws_no_noise(tiny_llama):
    model = SplitLanguageModel(tiny_llama)
    calls = []
    model.client.register_forward_hook(lambda *arguments: calls.append(arguments))
    loader = batches(survey_prompts(tiny_llama)[[0, 1]])
    Trainer(**UNSAVED).validate(model, loader, verbose=False)
    Trainer(**UNSAVED).test(model, loader, verbose=False)
    assert not calls
    assert model.boundary.bytes_up == model.answering_boundary.bytes_up == 0


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_split_model_that_stops_within_an_epoch_keeps_what_it_learnt(tiny_llama, precision):
    model = SplitLanguageModel(tiny_llama, num_clients=2)
    batch = survey_prompts(tiny_llama)[[0, 1]]
    for limit in ({"max_steps": 2}, {"max_epochs": 1}):
        trainer = Trainer(precision=precision, **limit, **UNSAVED)
        trainer.fit(model, batches(batch, batch, batch))
        assert trainer.global_step == limit.get("max_steps", 3)
        learnt = model.copies[0].state_dict()
        torch.testing.assert_close(model.client.state_dict(), learnt, rtol=0, atol=0)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=8))
def test_macro_f1_is_over_the_classes_that_occur(pairs):
    truth, answers = torch.tensor(pairs).T
    found = classification_metrics(5)(torch.eye(5)[answers], truth)["macro_f1"]
    assert float(found) == pytest.approx(f1_score(truth, answers, average="macro"), abs=1e-6)


@pytest.mark.parametrize("architecture", ["bert", "roberta", "distilbert", "longformer"])
@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_checkpointing_keeps_less_and_gives_the_same_gradients(architecture, tuning, tmp_path):
    folder = save_tiny_encoder(tmp_path, architecture)

    def step(checkpointing):
        torch.manual_seed(0)
        model = EncoderClassifier(folder, 2, tuning, gradient_checkpointing=checkpointing)
        ids = torch.randint(5, 50, (2, 2, 16))
        batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, torch.tensor([0, 1])
        kept = []

        def note(tensor):
            kept.append(tensor.nbytes)
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            loss = model.training_step(batch, 0)
        loss.backward()
        return sum(kept), {n: w.grad for n, w in model.named_parameters() if w.grad is not None}

    plain_bytes, plain = step(False)
    fewer_bytes, recomputed = step(True)
    assert any(gradient.any() for name, gradient in plain.items() if "encoder" in name)
    torch.testing.assert_close(recomputed, plain)
    assert fewer_bytes < plain_bytes / 2
