"""The parts of `result.json` that describe privacy, cost and the data."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

from fedmental.config.settings import Config
from fedmental.data.corpus import Corpus
from fedmental.data.surveys.survey import Surveys
from fedmental.privacy.caveats import partition_caveats, privacy_warnings
from fedmental.privacy.randomised_response import Randomised
from fedmental.training.task import Outcome
from strategies import DistributedPlan, Ledger, PrivacyPlan

_LIBRARIES = ("fedmental", "torch", "lightning", "flwr", "opacus", "transformers")


def privacy_record(config: Config, plan: PrivacyPlan | None, surveys: Surveys | None = None) -> Any:
    """Of the whole plan: when a run stops depends on its releases, so stopping refunds nothing."""
    if plan is None:
        return None
    ledger = plan.ledger_after(plan.rounds)
    return {
        "epsilon": ledger.epsilon(plan.delta),
        "epsilon_replace": ledger.epsilon_replace(plan.delta),
        "target_epsilon": config.privacy.epsilon,
        "delta": plan.delta,
        "unit": "respondent" if surveys else "user",
        **({"mechanism": "dp-sgd"} if surveys else {}),
        "trust": plan.trust,
        "noise": "secure" if plan.randomness.seed is None else "seeded",
        "clip_norm": plan.clip_norm,
        **(_nodes_record(plan) if isinstance(plan, DistributedPlan) else {}),
        **_conditions(config, surveys),
        **ledger.state_dict(),
    }


def _conditions(config: Config, surveys: Surveys | None = None) -> dict[str, Any]:
    return {
        "partition": config.data.partition,
        "rests_on_partition": bool(partition_caveats(config, surveys)),
        "warnings": privacy_warnings(config, surveys),
    }


def _nodes_record(plan: DistributedPlan) -> dict[str, Any]:
    secure = plan.secure_sum
    return {**asdict(secure.quorum), "honest_nodes": plan.honest_nodes, "scale": secure.scale}


def response_record(config: Config, randomised: Randomised | None, surveys: Surveys) -> Any:
    """Every survey's fields share the same epsilon, so `releases` lists any one's."""
    if randomised is None:
        return None
    by_source = {name: list(map(asdict, own)) for name, own in randomised.releases.items()}
    return {
        "epsilon": config.privacy.epsilon,
        "epsilon_replace": config.privacy.epsilon,
        "delta": 0.0,
        "unit": "respondent",
        "mechanism": "randomised-response",
        "trust": "local",
        "noise": config.privacy.noise,
        **_conditions(config, surveys),
        "releases": next(iter(by_source.values())),
        "releases_by_source": by_source,
    }


def synthetic_record(config: Config, draw: dict[str, Any], surveys: Surveys) -> Any:
    """Each person is in one survey's releases. `releases` lists those that spend most."""
    delta = config.privacy.delta
    ledgers = [Ledger() for _ in draw]
    for ledger, own in zip(ledgers, draw.values(), strict=True):
        ledger.load_state_dict(own)
    dearest = max(ledgers, key=lambda ledger: ledger.epsilon(delta))
    return {
        "epsilon": dearest.epsilon(delta),
        "epsilon_replace": dearest.epsilon_replace(delta),
        "target_epsilon": config.privacy.epsilon,
        "delta": delta,
        "unit": "respondent",
        "mechanism": "synthetic",
        "trust": "central",
        "trusted": "the site that holds the survey, and not the server",
        "noise": config.privacy.noise,
        "clip_norm": 1.0,
        **_conditions(config, surveys),
        **dearest.state_dict(),
        "releases_by_source": {name: own["releases"] for name, own in draw.items()},
    }


def cost_record(outcome: Outcome, seconds: float) -> dict[str, Any]:
    """Bytes are what clients would exchange if each were a device of its own."""
    counted = {
        "client_updates": outcome.client_updates,
        "failed_updates": outcome.failed_updates,
        "bytes_up": outcome.bytes_up,
        "bytes_down": outcome.bytes_down,
    }
    # Each of these gives away realised cohort sizes.
    withheld = outcome.plan is not None and outcome.plan.randomness.seed is None
    return {**(dict.fromkeys(counted) if withheld else counted), "train_seconds": round(seconds, 2)}


def data_record(corpus: Corpus | Surveys) -> dict[str, Any]:
    return {
        "synthetic": corpus.synthetic,
        "sources": list(corpus.sources),
        "checksum": corpus.checksum,
        "dropped": dict(corpus.notes.dropped),
        "warnings": corpus.notes.warnings,
    }


def history_record(corpus: Corpus) -> dict[str, list[int]]:
    """For each class, every second percentile of its users' numbers of words."""
    words: dict[str, list[int]] = {name: [] for name in corpus.classes}
    for user in corpus.users:
        words[user.label].append(sum(post.count(" ") + 1 for post in user.posts if post))
    steps = range(1, 100, 2)
    return {name: np.percentile(own, steps).astype(int).tolist() for name, own in words.items()}


def versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}
