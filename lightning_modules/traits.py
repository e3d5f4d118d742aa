"""What a model class promises about itself, so that training can skip precautions.

A class states its promises in `training_traits`. They are not inherited: a subclass may add state,
hooks or a loss of its own, so it promises nothing until it sets `training_traits` itself.
"""

from dataclasses import dataclass, replace

import torch


@dataclass(frozen=True, kw_only=True)
class Traits:
    """A model's promises. The defaults promise nothing, which is slower and always safe.

    Args:
        frozen_weights_stay: Training never unfreezes or moves a frozen weight, so snapshots and
            checkpoints leave those out.
        keeps_only_weights: A step changes nothing but weights and buffers, and draws only from
            torch's generators, so nothing else is reset between users. If this is untrue, one
            user's data can reach another's update, and a private run's epsilon does not hold.
        trains_on_one_example: It has no BatchNorm, and its loss is not divided by the batch's
            class weights, so a batch of one user needs no check or correction.
        needs_no_server_trainer: Apart from `validation_step`, it has no hook or callback that a
            Trainer must call between federated rounds.
        ignores_validation_scores: It has no plateau scheduler, so clients are sent no scores.
        logs_only_standard_scores: Its `validation_step` logs only what a run scores anyway.
    """

    frozen_weights_stay: bool = False
    keeps_only_weights: bool = False
    trains_on_one_example: bool = False
    needs_no_server_trainer: bool = False
    ignores_validation_scores: bool = False
    logs_only_standard_scores: bool = False


PLAIN_MODEL = Traits(
    frozen_weights_stay=True,
    keeps_only_weights=True,
    trains_on_one_example=True,
    needs_no_server_trainer=True,
    ignores_validation_scores=True,
)
PLAIN_CLASSIFIER = replace(PLAIN_MODEL, logs_only_standard_scores=True)


def traits_of(model: torch.nn.Module) -> Traits:
    """Return what the model's own class promises, ignoring its ancestors' promises."""
    return vars(type(model)).get("training_traits", Traits())
