import copy
from dataclasses import replace

import pytest
import torch
from lightning import Trainer
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from fedmental.config.parsing import load_config
from fedmental.features.surveys import survey_featuriser
from lightning_modules import SplitLanguageModel
from lightning_modules.boundary import pack
from lightning_modules.checkpoints import load_embedding
from lightning_modules.segments import answer_loss
from lightning_modules.split_client import SplitClient
from lightning_modules.trunk import Trunk
from tests.support import llama_3b_shape, survey_prompts

pytestmark = pytest.mark.filterwarnings("ignore:.*(LeafSpec|workers)")


def trained(module):
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}


def fit(model, turns, epochs=1):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    loader = torch.utils.data.DataLoader(turns, batch_size=None, collate_fn=tuple)
    Trainer("cpu", max_epochs=epochs, enable_model_summary=False, **quiet).fit(model, loader)


def overhear(model):
    heard, deliver = [], model.boundary.deliver

    def deliver_and_note(request, message):
        reply = deliver(request, message)
        heard.append((request, pack(message), pack(reply)))
        return reply

    model.boundary.deliver = deliver_and_note
    return heard


def test_at_first_the_logits_are_the_unsplit_models(tiny_llama):
    prompts, model = survey_prompts(tiny_llama), SplitLanguageModel(tiny_llama)
    inputs, unsplit = prompts.take([0, 1, 23]), AutoModelForCausalLM.from_pretrained(tiny_llama)
    reply = model.boundary.ask(
        "forward", activations=model.client(inputs["input_ids"]), segments=inputs["segments"]
    )
    expected = [unsplit(torch.tensor([prompts.tokens[row]])).logits[0, -1] for row in (0, 1, 23)]
    torch.testing.assert_close(reply["logits"], torch.stack(expected))


@pytest.mark.parametrize("holder", ["server", "client"])
@pytest.mark.parametrize("clients", [1, 2])
def test_training_gives_the_weights_of_the_network_in_one_piece(tiny_llama, holder, clients):
    prompts = survey_prompts(tiny_llama, {"split.labels": holder})
    batches = [[0, 1, 2], [20], [3, 21], [4, 5]]
    turns = [(*prompts[rows], turn % clients) for turn, rows in enumerate(batches)]
    model = SplitLanguageModel(tiny_llama, clients, holder, learning_rate=1e-3)
    trunk, before = copy.deepcopy(model.trunk), copy.deepcopy(model.client)
    parts = [copy.deepcopy(model.client) for _ in range(clients)]
    fit(model, turns, epochs=2)

    whole = torch.nn.ModuleList([trunk, *parts])
    optimizer = torch.optim.Adam(trained(whole).values(), 1e-3)
    shares = [1] if clients == 1 else [5 / 8, 3 / 8]
    for _ in range(2):
        for inputs, labels, client in turns:
            logits = trunk(parts[client](inputs["input_ids"]), inputs["segments"])
            answer_loss(logits, inputs["segments"], labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        for alike in zip(*(trained(part).values() for part in parts), strict=True):
            mean = sum(share * weight.data for share, weight in zip(shares, alike, strict=True))
            for weight in alike:
                weight.data.copy_(mean)
    torch.testing.assert_close(trained(model.trunk), trained(trunk), atol=2e-5, rtol=0)
    torch.testing.assert_close(trained(model.client), trained(parts[0]), atol=2e-5, rtol=0)
    for name, weight in trained(before).items():
        assert (trained(model.client)[name] - weight).abs().max() > 1e-3


@pytest.mark.parametrize("holder", ["server", "client"])
def test_only_the_clients_protocol_sends_forward_nothing_of_any_label(tiny_llama, holder):
    options = {"split.labels": holder, "prompts.model": tiny_llama}
    featurise = survey_featuriser([], [], load_config("surveys/split", options))
    samples, messages = survey_prompts(tiny_llama).samples[:6], []
    for shift in (0, 1):
        changed = []
        for sample in samples:
            answers = list(sample.respondent.answers)
            for topic in sample.topic.survey.topics:
                label = topic.answers.index(answers[topic.position])
                answers[topic.position] = topic.answers[(label + shift) % len(topic.answers)]
            respondent = replace(sample.respondent, answers=tuple(answers))
            changed.append(replace(sample, respondent=respondent))
        torch.manual_seed(0)
        model = SplitLanguageModel(tiny_llama, label_holder=holder)
        messages.append(overhear(model))
        fit(model, [(*featurise(changed)[range(6)], 0)])
    first, second = messages
    assert (first[0] == second[0]) == (holder == "client")
    assert first[-1] != second[-1], "the gradient tells the label"


def test_every_byte_across_the_cut_is_counted(tiny_llama):
    (inputs, labels), model = survey_prompts(tiny_llama)[[0, 1]], SplitLanguageModel(tiny_llama)
    heard = overhear(model)
    fit(model, [(inputs, labels, 0)] * 2)
    assert model.boundary.bytes_up == sum(len(sent) for _, sent, _ in heard)
    assert model.boundary.bytes_down == sum(len(reply) for _, _, reply in heard)
    assert model.boundary.bytes_down == pytest.approx(2 * labels.numel() * 32 * 4, abs=400)


def test_lora_on_the_tied_embedding_leaves_the_head_unchanged(tiny_llama):
    model = SplitLanguageModel(tiny_llama, learning_rate=0.01)
    inputs, labels = survey_prompts(tiny_llama)[[0, 1]]
    fit(model, [(inputs, labels, 0)] * 3)
    table = AutoModelForCausalLM.from_pretrained(tiny_llama).lm_head.weight
    assert not torch.allclose(
        model.client.embedding(inputs["input_ids"]), table[inputs["input_ids"]]
    )
    assert torch.equal(model.trunk.head.weight, table)


@pytest.mark.parametrize("shard_size", ["1GB", "20KB"])
def test_a_client_needs_only_the_embeddings_weights(tiny_llama, tmp_path, shard_size):
    whole = AutoModelForCausalLM.from_pretrained(tiny_llama)
    whole.save_pretrained(tmp_path, max_shard_size=shard_size)
    for path in tmp_path.glob("*.safetensors"):
        kept = {name: w.clone() for name, w in load_file(path).items() if "embed_tokens" in name}
        save_file(kept, path) if kept else path.unlink()
    assert torch.equal(load_embedding(str(tmp_path), "float32").weight, whole.lm_head.weight)


def test_trainable_parameters_on_the_shape_of_llama_3b():
    with torch.device("meta"):
        whole = AutoModelForCausalLM.from_config(llama_3b_shape())
        size = whole.num_parameters()
        client, trunk = SplitClient(whole.get_input_embeddings()), Trunk(whole)
    counts = [sum(w.numel() for w in trained(part).values()) for part in (client, trunk)]
    assert size == pytest.approx(3.21e9, rel=0.01)
    assert counts[0] == 16 * (128256 + 3072) + 2 * 3072 * 256 + 256 + 3072 == 3_677_440
    assert counts[1] / size == pytest.approx(0.0075, abs=0.0001)
