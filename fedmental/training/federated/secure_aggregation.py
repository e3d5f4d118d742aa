"""Flower's SecAgg+, with stronger masks, and stopping the run where Flower would skip a round."""

import copy
import hashlib
import math
import sys
from typing import Any

import numpy as np
from flwr.app import Context, Message

from fedmental.system.flower.rounds import (
    RECORD_KEY_CONFIGS,
    RECORD_KEY_STATE,
    ClientAppCallable,
    SecAggPlusWorkflow,
    secaggplus_mod,
)
from strategies import FedAvg, RoundFailed
from strategies.fedavg import too_few_nodes
from strategies.secure_sum import MODULUS, Quorum
from strategies.weights import NDArrays


def _masks(seed: bytes, modulus: int, shapes: list[tuple[int, ...]]) -> NDArrays:
    assert modulus == MODULUS
    sizes = [math.prod(shape) for shape in shapes]
    words = np.frombuffer(hashlib.shake_256(seed).digest(4 * sum(sizes)), "<u4").astype(np.int64)
    parts = np.split(words, np.cumsum(sizes)[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _use_strong_masks(side: Any) -> None:
    """Replace Flower's mask generator with SHAKE-256 on the whole key.

    Flower folds each mask's key into 32 bits, which a curious server could search.
    """
    module: Any = sys.modules[side.__module__]
    if not hasattr(module, "pseudo_rand_gen"):
        raise RuntimeError("This Flower's masks cannot be replaced. Install FedMental's version.")
    module.pseudo_rand_gen = _masks


def is_masked(message: Message) -> bool:
    """Return whether a message belongs to the SecAgg+ protocol."""
    return RECORD_KEY_CONFIGS in message.content.config_records


def agreed_quorum(context: Context) -> Quorum | None:
    """Return the quorum of the SecAgg+ round that this node is in, or None.

    Raises ValueError if SecAgg+ was set up to rescale or clip the node's integers.
    """
    state: Any = context.state.config_records.get(RECORD_KEY_STATE)
    if not state:
        return None
    quorum = Quorum(state["sample_num"], state["threshold"])
    expected = {
        "share_num": quorum.nodes,
        "max_weight": 1,
        "clipping_range": quorum.limit,
        "target_range": 2 * quorum.limit,
        "mod_range": MODULUS,
    }
    if any(state[key] != value for key, value in expected.items()):
        raise ValueError("SecAgg+ would change the node's integers")
    return quorum


def forget_agreement(context: Context) -> None:
    """Drop the node's SecAgg+ keys and settings."""
    context.state.pop(RECORD_KEY_STATE, None)


def masking_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Take part in SecAgg+ if the server asks for it. This is a Flower client mod."""
    if not is_masked(message):
        return call_next(message, context)
    _use_strong_masks(secaggplus_mod)
    # The mod changes the content, which nodes in one process share.
    message.content = copy.deepcopy(message.content)
    return secaggplus_mod(message, context, call_next)


class SecureRound(SecAggPlusWorkflow):
    """Flower's SecAgg+ workflow, which here raises RoundFailed if too few nodes are left."""

    def __init__(self, strategy: FedAvg, quorum: Quorum) -> None:
        super().__init__(**quorum.flower_options())
        _use_strong_masks(SecAggPlusWorkflow)
        self._strategy, self._quorum = strategy, quorum

    def _check_threshold(self, state: Any) -> bool:
        self._require_quorum(state)
        return True

    def share_keys_stage(self, grid: Any, context: Any, state: Any) -> bool:
        super().share_keys_stage(grid, context, state)
        # Nobody masks with a node that shared no keys. Flower would still ask for its shares.
        state.sampled_node_ids = set(state.active_node_ids)
        for neighbours in state.nid_to_neighbours.values():
            neighbours.intersection_update(state.active_node_ids)
        return True

    def unmask_stage(self, grid: Any, context: Any, state: Any) -> bool:
        if not super().unmask_stage(grid, context, state):
            self._require_quorum(state)
        return True

    def _require_quorum(self, state: Any) -> None:
        if (left := len(state.active_node_ids)) < self._quorum.survivors:
            fault = too_few_nodes(self._strategy.rounds_done + 1, left, self._quorum)
            causes = dict.fromkeys(failure.args[0].reason for failure in state.failures)
            raise RoundFailed(" ".join([fault, *causes]))
