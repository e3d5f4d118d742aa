"""What a model class promises holds for that class alone."""

import pytest
import torch

from fedmental.training.state import Snapshot
from lightning_modules import LinearClassifier
from lightning_modules.traits import Traits, traits_of


class Remembering(LinearClassifier):
    def __init__(self):
        super().__init__(num_features=2, num_classes=2)
        self.labels_seen = []
        self.linear.bias.requires_grad_(False)


class KeepsFrozenWeights(Remembering):
    training_traits = Traits(frozen_weights_stay=True)


def test_a_subclass_inherits_no_promise():
    assert traits_of(LinearClassifier(2, 2)).keeps_only_weights
    assert traits_of(Remembering()) == Traits()


@pytest.mark.parametrize(("model_class", "bias"), [(Remembering, 0), (KeepsFrozenWeights, 1)])
def test_a_promise_skips_only_its_own_precaution(model_class, bias):
    model = model_class()
    snapshot = Snapshot(model, private=True)
    model.labels_seen.append(1)
    torch.nn.init.ones_(model.linear.bias)
    snapshot.restore()
    assert model.labels_seen == []
    assert model.linear.bias.tolist() == [bias, bias]
