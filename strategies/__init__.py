"""Flower strategies, and the arithmetic of privacy. Nothing here knows what the model is."""

from strategies.accounting import Ledger, Release
from strategies.client_rules import Client, ClientRule, Rule
from strategies.closed_form import ClosedForm
from strategies.distributed import DistributedPlan, distributed_plan
from strategies.fedavg import FedAvg, RoundFailed
from strategies.fedopt import FedOpt
from strategies.fedprox import FedProx
from strategies.logistic import CentredLogistic
from strategies.messages import Instructions, UpdateSum
from strategies.plan import PrivacyPlan, central_plan, local_plan
from strategies.randomness import Randomness
from strategies.sampling import FixedSizeSampler
from strategies.scaffold import Scaffold
from strategies.secure_sum import Quorum, SecureSum

__all__ = [
    "CentredLogistic",
    "Client",
    "ClientRule",
    "ClosedForm",
    "DistributedPlan",
    "FedAvg",
    "FedOpt",
    "FedProx",
    "FixedSizeSampler",
    "Instructions",
    "Ledger",
    "PrivacyPlan",
    "Quorum",
    "Randomness",
    "Release",
    "RoundFailed",
    "Rule",
    "Scaffold",
    "SecureSum",
    "UpdateSum",
    "central_plan",
    "distributed_plan",
    "local_plan",
]
