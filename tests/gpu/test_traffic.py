"""What a round makes the host wait for, and what it moves to and from the GPU, on the stand-in."""

import numpy as np
import pytest
import torch

from fedmental.config.parsing import load_config
from fedmental.features.examples import Examples
from fedmental.features.tokens import TokenChunks
from fedmental.training.components import build_model
from fedmental.training.federated.nodes import Worker
from fedmental.training.state import get_weights
from lightning_modules import SplitLanguageModel
from lightning_modules.pretrained import load_encoder, pooled_states
from strategies import Instructions
from tests.gpu.stand_in import PretendCuda
from tests.support import save_tiny_encoder, survey_prompts

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(torch.cuda.is_available(), reason="only the stand-in counts"),
]


def counted(work):
    before = PretendCuda.waits, PretendCuda.crossed
    work()
    return np.subtract((PretendCuda.waits, PretendCuda.crossed), before)


def test_the_stand_in_counts():
    there = torch.ones(5, device="cuda")
    assert list(counted(lambda: float(there.sum()))) == [1, 0]
    assert list(counted(there.cpu)) == [1, 5]
    assert list(counted(lambda: there.copy_(torch.zeros(5)))) == [0, 5]
    assert list(counted(lambda: there[there > 0])) == [1, 0]


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("paper/fedavg", {"weigh_by_examples": True}),
        ("paper/fedprox", {"proximal_mu": 0.01}),
        ("paper/dp", {"proximal_mu": 0.01, "clip_norm": 1.0, "noise_std": 1.0}),
    ],
)
def test_a_step_never_waits_and_no_weights_cross_for_a_client(tiny_encoder, name, asked):
    chunks = TokenChunks(tiny_encoder, [[torch.arange(5, 12)]] * 3, 1)
    examples = Examples(chunks, torch.tensor([0, 1, 0]), (1, 2, 3))

    def one_round(users, steps):
        options = {"features.encoder": tiny_encoder, "trainer.device": "cuda"}
        config = load_config(name, options | {"federation.local_epochs": steps})
        model = build_model(config, {"encoder": tiny_encoder, "num_classes": 2})
        weights, worker = get_weights(model), Worker(config, examples, model)
        told, sums = Instructions(1, tuple(range(users)), **asked), []
        found = counted(lambda: sums.append(worker.sum_updates(weights, told)))
        assert not sums[0].failed, sums[0].cause
        return found, len(sums[0].total)

    (first, size), (longer, _), (larger, _) = one_round(1, 1), one_round(1, 3), one_round(3, 1)
    assert list(longer - first) == [0, 0]
    waits, crossed = (larger - first) / 2
    assert waits <= 2  # For the length of the client's update, and for their mean loss.
    assert crossed < 20  # Their tokens.
    assert 2 * size <= first[1] < 2.1 * size  # The weights go there, and one sum comes back.


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "longformer"])
@pytest.mark.parametrize("users", [1, 2])
def test_padding_changes_nothing_where_it_is_not_looked_for(tmp_path, kind, users):
    encoder = load_encoder(save_tiny_encoder(tmp_path, kind))
    mask = torch.tensor([[1] * 8, [1] * 5 + [0] * 3]).view(users, -1, 8)
    ids = torch.where(mask > 0, torch.arange(5, 21).view(mask.shape), 1)
    expected = pooled_states(encoder, ids, mask)
    found = pooled_states(encoder.cuda(), ids.cuda(), mask.cuda())
    torch.testing.assert_close(found.cpu(), expected)


def test_a_split_step_sends_nothing_through_the_host(tiny_llama):
    model = SplitLanguageModel(tiny_llama).cuda()
    model._step = lambda part: None
    inputs, labels = survey_prompts(tiny_llama)[[0, 1]]
    batch = {name: one.cuda() for name, one in inputs.items()}, labels.cuda()
    _, crossed = counted(lambda: model.client.backpropagate(model.boundary, *batch, "server"))
    assert crossed < 20
    assert model.boundary.bytes_up > 4 * 32 * labels.numel()
