"""Flower strategies, and the arithmetic of privacy. Nothing here knows what the model is."""

from strategies.accounting import Ledger, Release
from strategies.fedavg import FedAvg, RoundFailed
from strategies.fedopt import FedOpt
from strategies.fedprox import FedProx
from strategies.messages import Instructions, UpdateSum
from strategies.plan import PrivacyPlan, central_plan, local_plan
from strategies.randomness import Randomness
from strategies.sampling import FixedSizeSampler

__all__ = [
    "FedAvg",
    "FedOpt",
    "FedProx",
    "FixedSizeSampler",
    "Instructions",
    "Ledger",
    "PrivacyPlan",
    "Randomness",
    "Release",
    "RoundFailed",
    "UpdateSum",
    "central_plan",
    "local_plan",
]
