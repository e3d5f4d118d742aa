import hashlib
import sys

import numpy as np
import pytest
from flwr.client.mod import secaggplus_mod
from flwr.common import bytes_to_ndarray
from flwr.common.secure_aggregation.crypto.symmetric_encryption import generate_shared_key
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, RECORD_KEY_STATE
from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.supercore.primitives.asymmetric import bytes_to_private_key, bytes_to_public_key

from fedmental import InputError, TrainingError
from fedmental.training.federated import nodes as client
from fedmental.training.federated import secure_aggregation
from strategies import UpdateSum, fedavg
from tests.support import assert_same_model, saved_weights

DISTRIBUTED = {
    "privacy.trust": "distributed",
    "federation.nodes": 5,
    "federation.rounds": 2,
    "aggregation.dropout_share": 0.2,
}


def spy(monkeypatch, owner, name):
    results, real = [], getattr(owner, name)

    def noting(*arguments, **options):
        results.append(real(*arguments, **options))
        return results[-1]

    monkeypatch.setattr(owner, name, noting)
    return results


def lose_nodes(monkeypatch, count):
    real, lost = client.UsersClient.fit, set()

    def fit(self, *arguments):
        if len(lost) < count or self._hosted in lost:
            lost.add(self._hosted)
            raise ConnectionError("unplugged")
        return real(self, *arguments)

    monkeypatch.setattr(client.UsersClient, "fit", fit)


@pytest.mark.parametrize("lost", [0, 1])
def test_the_unmasked_sum_is_exactly_that_of_the_nodes_noised_integers(
    small_run, monkeypatch, lost
):
    sent = spy(monkeypatch, UpdateSum, "to_masked_reply")
    unmasked, wire = (
        spy(monkeypatch, fedavg, "unmasked_sum"),
        spy(monkeypatch, secure_aggregation, "masking_mod"),
    )
    lose_nodes(monkeypatch, lost)
    _, result = small_run("posts/dp-fedavg", DISTRIBUTED)
    assert len(sent) == 2 * (5 - lost)
    public = {"clip_norm", "noise_std", "node_variance"}
    assert all((weight, set(metrics)) == (1, public) for _, weight, metrics in sent)
    by_round = (
        np.array([arrays[0] for arrays, _, _ in sent]).astype(np.int64).reshape(2, 5 - lost, -1)
    )
    for integers, (total, *counts) in zip(by_round, unmasked, strict=True):
        assert np.array_equal(integers.sum(axis=0), [*total, *counts])
    failed = 2 * lost * (result["counts"]["train"] // 5)
    assert result["privacy"]["honest_nodes"] == 3
    assert result["cost"]["failed_updates"] == failed

    records = [r for reply in wire for r in reply.content.config_records.values()]
    masked = [bytes_to_ndarray(r["masked_params"][1]) for r in records if "masked_params" in r]
    assert np.std(masked) == pytest.approx(2**32 / 12**0.5, rel=0.08)


def test_what_flower_sends_and_unmasks_is_masked_by_shake_256(small_run, monkeypatch):
    """Every mask is rebuilt from a node's keys, so this fails if Flower uses its own generator."""
    node_side = sys.modules[secaggplus_mod.__module__]
    for module in (node_side, sys.modules[SecAggPlusWorkflow.__module__]):
        monkeypatch.setattr(module, "pseudo_rand_gen", pseudo_rand_gen)  # Undo earlier runs'.
    sent = spy(monkeypatch, UpdateSum, "to_masked_reply")
    unmasked = spy(monkeypatch, fedavg, "unmasked_sum")
    wire, mod = [], secure_aggregation.masking_mod

    def noting(message, context, call_next):
        reply = mod(message, context, call_next)
        if masked := reply.content.config_records.get(RECORD_KEY_CONFIGS, {}).get("masked_params"):
            state = node_side.SecAggPlusState(**context.state.config_records[RECORD_KEY_STATE])
            wire.append((state, bytes_to_ndarray(masked[1])))
        return reply

    def shake(key, size):
        # The first word masks Flower's own weight.
        words = hashlib.shake_256(key).digest(4 * (size + 1))
        return np.frombuffer(words, "<u4")[1:].astype(np.int64)

    monkeypatch.setattr(secure_aggregation, "masking_mod", noting)
    lose_nodes(monkeypatch, 1)  # So that the server has to rebuild pairwise masks too.
    small_run("posts/dp-fedavg", DISTRIBUTED | {"federation.rounds": 1})
    assert len(wire) == 4
    for (state, masked), ([integers], _, _) in zip(wire, sent, strict=True):
        bare = masked - shake(state.rd_seed, len(masked))
        for other, (public, _) in state.public_keys_dict.items():
            key = generate_shared_key(bytes_to_private_key(state.sk1), bytes_to_public_key(public))
            bare -= np.sign(state.nid - other) * shake(key, len(masked))
        assert np.array_equal(bare % 2**32 - state.clipping_range, integers)
    assert np.array_equal(unmasked[0][0], sum(arrays[0][:-3] for arrays, _, _ in sent))


def test_past_the_stated_dropouts_nothing_is_released(small_run, monkeypatch):
    unmasked = spy(monkeypatch, fedavg, "unmasked_sum")
    lose_nodes(monkeypatch, 2)
    with pytest.raises(TrainingError, match=r"3 of 5 nodes.*Nothing was released.*No answer"):
        small_run("posts/dp-fedavg", DISTRIBUTED)
    assert unmasked == []


def test_measured_noise_is_the_declared_noise(small_run):
    options = DISTRIBUTED | {"features.buckets": 8192, "model.learning_rate": 1e-9}
    folder, result = small_run("posts/dp-fedavg", options | {"federation.rounds": 1})
    (release,), scale = result["privacy"]["releases"], result["privacy"]["scale"]
    noise = saved_weights(folder)["linear.weight"].double() * result["counts"]["train"] * scale
    assert float(noise.var()) == pytest.approx(release["variance"] * 5 / 3, rel=0.04)
    assert release["l2_sensitivity"] > scale + 16386**0.5


@pytest.mark.parametrize("weighting", ["equal", "examples"])
def test_without_noise_it_gives_the_plain_model(small_run, weighting):
    plain = {"federation.weighting": weighting}
    secure, _ = small_run("posts/fedavg", plain | {"aggregation.secure": True})
    assert_same_model(small_run("posts/fedavg", plain)[0], secure, atol=1e-6)


def test_a_sum_past_its_room_stops_the_run(small_run):
    with pytest.raises(TrainingError, match="too large for secure aggregation"):
        small_run("posts/fedavg", {"aggregation.secure": True, "aggregation.bound": 1e-5})


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        ("posts/fedavg", {"aggregation.secure": True, "federation.nodes": 2}, "3 to 100 nodes"),
        ("posts/centralized", {"aggregation.secure": True}, "unless the run is federated"),
        ("posts/dp-fedavg", {"aggregation.secure": True}, "distributed trust"),
        ("posts/dp-fedavg", DISTRIBUTED | {"aggregation.colluding_nodes": 4}, "no honest node"),
    ],
)
def test_unsound_settings_are_refused(small_run, config, options, cause):
    with pytest.raises(InputError, match=cause):
        small_run(config, options)
