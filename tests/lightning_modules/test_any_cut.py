"""The split model at every depth, and with a head of one's own, against the model in one piece."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from fedmental.tools.tiny_llama import save_tiny_llama
from lightning_modules import LoraLanguageModel, SplitLanguageModel
from lightning_modules.segments import answer_likelihoods, answer_loss
from tests.outside_heads import RunningSum
from tests.support import survey_prompts

WINDOWS = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 2}


@pytest.fixture(scope="module", params=[("llama", {}), ("qwen2", WINDOWS)], ids=["llama", "qwen2"])
def deep(request, tmp_path_factory):
    kind, more = request.param
    return save_tiny_llama(tmp_path_factory.mktemp(kind), kind, num_hidden_layers=4, **more)


def adapters(*parts):
    return [w for part in parts if part for w in part.parameters() if w.requires_grad]


@pytest.mark.parametrize("layers", range(4))
@pytest.mark.parametrize("holder", ["server", "client"])
def test_logits_gradients_and_answers_are_the_unsplit_models(deep, layers, holder):
    prompts = survey_prompts(deep, {"split.labels": holder})
    inputs, labels = prompts[[0, 1, 23]]
    split, whole = SplitLanguageModel(deep, client_layers=layers), LoraLanguageModel(deep)
    asked = prompts.take([0])
    stock = AutoModelForCausalLM.from_pretrained(deep)(asked["input_ids"]).logits[:, -1]
    torch.testing.assert_close(split.answer_logits(asked), stock, atol=1e-5, rtol=1e-4)

    ours, theirs = adapters(split.client.layers, split.trunk), adapters(whole.trunk)
    for our, their in zip(ours, theirs, strict=True):
        our.data.copy_(their.data.normal_(std=0.05))
    torch.testing.assert_close(split.answer_logits(inputs), whole(inputs), atol=1e-5, rtol=1e-4)
    split._step = lambda part: None
    split.client.backpropagate(split.boundary, inputs, labels, holder)
    answer_loss(whole(inputs), inputs["segments"], labels).backward()
    found, expected = ([weight.grad for weight in own] for own in (ours, theirs))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)
    asked = prompts.take([0, 1, 23])
    assert split.generate(asked, [], 4) == whole.generate(asked, [], 4)


def test_a_head_that_reads_context_gives_each_answer_its_own_prompt(tiny_llama):
    prompts, model = survey_prompts(tiny_llama), SplitLanguageModel(tiny_llama, head=RunningSum)
    together, answers = prompts.with_every_answer([0])
    found = answer_likelihoods(model.answer_logits(together), answers)[0]

    def last_logits(tokens):
        ids = torch.tensor([tokens])
        return model({"input_ids": ids, "segments": torch.ones_like(ids)})[0]

    for answer, likelihood in zip(answers, found, strict=True):
        steps = [last_logits(prompts.tokens[0] + answer[:at]) for at in range(len(answer))]
        expected = sum(one.log_softmax(0)[token] for one, token in zip(steps, answer, strict=True))
        torch.testing.assert_close(likelihood, expected, atol=1e-4, rtol=1e-4)
    for row, written in zip((0, 23), model.generate(prompts.take([0, 23]), [], 3), strict=True):
        again = [int(last_logits(prompts.tokens[row] + written[:at]).argmax()) for at in range(3)]
        assert written == again


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"client_layers": 2}, "0 to 1"),
        ({"client_layers": -1}, "0 to 1"),
        ({"head": "tests.outside_heads.Missing"}, "cannot be imported"),
        ({"head": "tests.outside_heads.Narrow"}, "turns the shape"),
    ],
)
def test_a_cut_that_cannot_be_made_is_refused(tiny_llama, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        SplitLanguageModel(tiny_llama, **arguments)
