import pytest
import torch

from lightning_modules import CentredClassifier, HeadFirstEncoder, centred
from lightning_modules.segments import answer_likelihoods


def test_a_large_survey_batch_has_the_loss_and_gradients_of_the_plain_formula(monkeypatch):
    torch.manual_seed(0)
    shown = (torch.rand(3, 9) < 0.8)[torch.randint(3, (50,)).sort().values]
    inputs = {
        "vectors": torch.rand(50, 9) * shown,
        "shown": shown,
        "allowed": torch.ones(50, 2, dtype=bool),
    }
    batch, model, found = (inputs, torch.randint(2, (50,))), CentredClassifier(9, 2), []
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    for large in (10**6, 1):
        monkeypatch.setattr(centred, "LARGE_BATCH", large)
        loss = model.training_step(batch, 0)
        found.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    torch.testing.assert_close(*found)


def test_wide_inputs_give_the_same_loss_and_gradients(monkeypatch):
    torch.manual_seed(0)
    inputs = torch.randn(30, 9) * torch.rand(30, 1) * 2  # Some blocks are clipped, and some not.
    inputs[0] = 0
    batch, model, found = (inputs, torch.randint(3, (30,))), CentredClassifier(9, 3, [4, 5]), []
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    for wide in (10**6, 1):
        monkeypatch.setattr(centred, "WIDE_INPUTS", wide)
        loss = model.training_step(batch, 0)
        found.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    torch.testing.assert_close(*found)


def test_a_zero_head_sends_nothing_into_the_encoder(tiny_encoder):
    model = HeadFirstEncoder(tiny_encoder, 2)
    ids = torch.randint(5, 30, (2, 1, 6))
    model.training_step(
        ({"input_ids": ids, "attention_mask": torch.ones_like(ids)}, torch.tensor([0, 0])), 0
    ).backward()
    assert model.head.weight.grad.any()
    assert not any(weight.grad.any() for weight in model.encoder.parameters())


def test_likelihoods_on_paper():
    probabilities = torch.tensor(
        [[0.5, 0.3, 0.2], [0.1, 0.1, 0.8], [0.6, 0.3, 0.1], [0.25, 0.25, 0.5]]
    )
    found = answer_likelihoods(probabilities.log(), [[0, 2], [1, 0, 2]]).exp()
    assert found.tolist() == [pytest.approx([0.5 * 0.8, 0.3 * 0.6 * 0.5])]
