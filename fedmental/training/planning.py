"""Turn `--privacy.*` into the plan that training follows."""

import logging
from functools import partial

from fedmental.config.settings import Config
from fedmental.errors import InputError
from strategies import PrivacyPlan, Randomness, central_plan, local_plan

log = logging.getLogger(__name__)


def noise_source(config: Config) -> Randomness:
    return Randomness(config.seed if config.privacy.noise == "seeded" else None)


def privacy_plan(config: Config, users: int) -> PrivacyPlan | None:
    privacy = config.privacy
    if privacy.epsilon is None:
        return None
    if privacy.delta * users >= 1:
        log.warning(
            "Delta %g is not below 1 / %d training users, so it allows publishing some of them.",
            *(privacy.delta, users),
        )
    if config.setting == "federated":
        fraction, rounds = config.federation.fraction, config.federation.rounds
    else:
        fraction = min(1.0, config.trainer.batch_size / users)
        rounds = config.trainer.epochs * round(1 / fraction)
    make = central_plan
    if privacy.trust == "local":
        make = partial(local_plan, noise_decay=privacy.noise_decay)
    try:
        return make(
            users=users,
            fraction=fraction,
            rounds=rounds,
            epsilon=privacy.epsilon,
            delta=privacy.delta,
            clip_norm=privacy.clip_norm,
            randomness=noise_source(config),
        )
    except ValueError as error:
        raise InputError(f"{error}. Change --privacy.epsilon or --privacy.delta.") from error
