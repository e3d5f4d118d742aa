"""The reference is transformers' own model, on one unpadded sample at a time."""

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

from fedmental.tools.tiny_llama import save_tiny_llama
from lightning_modules import LoraLanguageModel, SplitLanguageModel
from lightning_modules.pretrained import PretrainedError
from lightning_modules.segments import IGNORED
from lightning_modules.trunk import PROJECTIONS
from tests.support import survey_prompts

ROWS = [0, 1, 2, 20, 21]


def reference_loss(model, prompts, rows):
    total = count = 0
    for row in rows:
        prompt, answer = prompts.tokens[row], prompts.chat.answer(prompts.samples[row].output)
        labels = torch.tensor([[IGNORED] * len(prompt) + answer])
        total += model(torch.tensor([prompt + answer]), labels=labels).loss * len(answer)
        count += len(answer)
    return total / count


@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2", "qwen3"])
@pytest.mark.parametrize("holder", ["server", "client"])
def test_the_loss_is_that_of_transformers_on_the_answer(tmp_path, tiny_llama, kind, holder):
    checkpoint = save_tiny_llama(tmp_path, kind)
    prompts = survey_prompts(tiny_llama, {"split.labels": holder})
    expected = reference_loss(AutoModelForCausalLM.from_pretrained(checkpoint), prompts, ROWS)
    torch.testing.assert_close(
        LoraLanguageModel(checkpoint).training_step(prompts[ROWS], 0), expected
    )


@pytest.mark.parametrize("checkpointing", [False, True])
def test_gradients_are_those_of_peft(tiny_llama, checkpointing):
    prompts = survey_prompts(tiny_llama)
    ours = LoraLanguageModel(tiny_llama, gradient_checkpointing=checkpointing)
    theirs = peft.get_peft_model(
        AutoModelForCausalLM.from_pretrained(tiny_llama),
        peft.LoraConfig(r=16, lora_alpha=32, target_modules=list(PROJECTIONS)),
    )
    trained = ([w for w in model.parameters() if w.requires_grad] for model in (ours, theirs))
    pairs = list(zip(*trained, strict=True))
    for our, their in pairs:
        their.data = our.data.normal_(std=0.05).clone()
    ours.training_step(prompts[ROWS], 0).backward()
    reference_loss(theirs, prompts, ROWS).backward()
    for our, their in pairs:
        torch.testing.assert_close(our.grad, their.grad, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("model_class", [LoraLanguageModel, SplitLanguageModel])
def test_batched_answers_equal_single_answers(tiny_llama, model_class):
    prompts = survey_prompts(tiny_llama)
    assert len({len(prompts.tokens[row]) for row in ROWS}) > 1
    reference = AutoModelForCausalLM.from_pretrained(tiny_llama)
    singly = [
        reference.generate(
            torch.tensor([prompts.tokens[row]]), max_new_tokens=6, eos_token_id=None
        )[0, -6:].tolist()
        for row in ROWS
    ]
    stop = singly[0][3]
    expected = [tokens[: tokens.index(stop)] if stop in tokens else tokens for tokens in singly]
    assert model_class(tiny_llama).generate(prompts.take(ROWS), {stop}, 6) == expected


@pytest.mark.parametrize("freeze_a", [False, True])
def test_the_mean_adapter_has_the_mean_effect_only_with_a_frozen(tiny_llama, freeze_a):
    prompts, factors = survey_prompts(tiny_llama), []
    for rows in ([0, 1], [20, 21]):
        torch.manual_seed(0)
        model = LoraLanguageModel(tiny_llama, freeze_a=freeze_a, learning_rate=0.05)
        optimizer = model.configure_optimizers()
        for _ in range(3):
            optimizer.zero_grad()
            model.training_step(prompts[rows], 0).backward()
            optimizer.step()
        layer = model.trunk.body.layers[0].self_attn.v_proj
        factors.append((layer.lora_B["default"].weight, layer.lora_A["default"].weight))
    (b1, a1), (b2, a2) = factors
    of_means, mean_of = (b1 + b2) @ (a1 + a2) / 4, (b1 @ a1 + b2 @ a2) / 2
    assert torch.allclose(of_means, mean_of, atol=1e-5) == freeze_a


def test_another_family_is_refused(tiny_encoder):
    with pytest.raises(PretrainedError, match="is a bert model"):
        LoraLanguageModel(tiny_encoder)
