"""A round's client rule at a site: checked against the policy before anything is imported."""

from dataclasses import replace

import numpy as np
from flwr.common import NDArrays

from fedmental.deployment.policy import Refused, Site
from strategies import Instructions
from strategies.client_rules import Rule
from strategies.logistic_rules import OWN_RULES
from strategies.statistics import statistic_size

MOST_ROUNDS = 10**6
MOST_TEXT = 2**20  # Of a rule, or of the validation scores so far.
# A reply is at most this many times the model's size, or this many numbers if that is more.
_MOST_MODELS = 4
_MOST_NUMBERS = 2**22


def checked_request(site: Site, asked: Instructions, arrays: NDArrays) -> Instructions:
    """The request as this site will serve it. Its `size` is the reply's, which the charge needs."""
    is_sound = (
        0 <= asked.extras < len(arrays)
        and 0 < asked.round_number <= MOST_ROUNDS
        and 0 <= asked.rounds <= MOST_ROUNDS
        and max(len(asked.rule), len(asked.validated)) <= MOST_TEXT
        and not (asked.rule and asked.statistic)
        and not (asked.extras and not asked.rule)
        and not (asked.masks_loss and asked.clip_norm is not None)
    )
    if not is_sound:
        raise Refused("the request is malformed.")
    weights = arrays[: len(arrays) - asked.extras]
    size = sum(array.size for array in weights)
    if asked.rule:
        _check_rule(site, asked, size, arrays[len(weights) :])
        return replace(asked, size=asked.size or size)
    if asked.statistic:  # ClosedForm's rule is FedMental's own, and needs no listing.
        size = statistic_size(asked.statistic, len(weights[-1]), len(weights[0]))
    if asked.size not in (0, size):
        raise Refused("the request's size does not fit the model.")
    return replace(asked, size=size, run="")


def _check_rule(site: Site, asked: Instructions, weights: int, broadcast: NDArrays) -> None:
    try:
        rule = Rule.from_text(asked.rule)
    except (ValueError, TypeError) as error:
        raise Refused("the request is malformed.") from error
    if rule.class_path not in OWN_RULES:
        site.check_plugin(rule.class_path, rule.init_args)
    most = max(_MOST_MODELS * weights, _MOST_NUMBERS)
    if not 0 <= asked.size <= most:
        raise Refused(f"a client rule may send at most {most} numbers.")
    if not all(array.dtype.kind in "biuf" and np.isfinite(array).all() for array in broadcast):
        raise Refused("the arrays for the client rule are not finite.")
