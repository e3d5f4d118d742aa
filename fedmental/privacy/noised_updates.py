"""Clip each person's update and add Gaussian noise.

Centralized, this is DP-SGD (Abadi et al. 2016) with a person as the unit. Federated, it is
DP-FedAvg (McMahan et al. 2018).
"""

import math
from dataclasses import asdict

from fedmental.config.sections import require
from fedmental.data.surveys.partition import SurveySplit
from fedmental.data.surveys.survey import Surveys
from fedmental.privacy.caveats import meaning
from fedmental.privacy.mechanism import Mechanism, Record
from fedmental.privacy.planning import Counting, privacy_plan, replaced_without_sampling
from strategies import DistributedPlan, FedAvg, PrivacyPlan


class NoisedUpdates(Mechanism):
    """Training reads true data, and every release of it is clipped and noised.

    Override `plan` to spend the budget in another way.
    """

    name = "dp-sgd"
    noises_updates = True
    replaces_answers = False
    bounds_each_person = True
    trained_on = "true"

    def check(self) -> None:
        config, trust = self.config, self.config.privacy.trust
        self._require_epsilon_for_own_class()
        rule = "randomised-response or synthetic for a language model"
        require(config.features.kind != "prompts", "privacy.mechanism", self.name, rule)
        if not self.epsilon:
            return
        if config.setting == "centralized":
            rule = "central in a centralized run, where one party holds all the data"
            require(trust == "central", "privacy.trust", trust, rule)
        else:
            weighting = config.federation.weighting
            rule = "equal in a private run, or one user could outweigh the noise"
            require(weighting == "equal", "federation.weighting", weighting, rule)

    def plan(
        self, users: int, strategy: FedAvg | None, size: int, counting: Counting
    ) -> PrivacyPlan | None:
        return privacy_plan(self.config, users, strategy, size, counting)

    def record(
        self, plan: PrivacyPlan | None, surveys: Surveys | None, split: SurveySplit | None
    ) -> Record | None:
        """Record the whole plan: a run's releases decide when it stops, so that refunds nothing."""
        if plan is None:
            return None
        ledger = plan.ledger_after(plan.rounds)
        return {
            "epsilon": ledger.epsilon(plan.delta),
            "epsilon_replace": ledger.epsilon_replace(plan.delta),
            "target_epsilon": self.epsilon,
            "delta": plan.delta,
            "unit": self.unit,
            "mechanism": self.name,
            "trust": plan.trust,
            "noise": "secure" if plan.randomness.seed is None else "seeded",
            "clip_norm": plan.clip_norm,
            **(_nodes_record(plan) if isinstance(plan, DistributedPlan) else {}),
            **self.conditions(surveys),
            **ledger.state_dict(),
        }

    def charge(self) -> None:
        """Nothing: a site charges each round as it serves it."""

    def describe(self) -> list[str]:
        config, privacy = self.config, self.config.privacy
        how = "Each person's update is limited in size, and noise is added"
        if config.setting == "centralized":
            how = "It is DP-SGD: each person's gradient is limited in size, and noise is added"
        return [
            f"The model has differential privacy for the people that it is trained on. {how}.",
            *meaning(self.epsilon, privacy.delta, self.unit, privacy.trust),
            f"`epsilon_replace`, for one person's data replaced by any other, {self._replaced()}",
        ]

    def _replaced(self) -> str:
        config, privacy, epsilon = self.config, self.config.privacy, self.epsilon
        if privacy.trust == "local":
            return f"is {epsilon:.4g} too."
        takes_all = config.setting == "federated" and config.federation.fraction == 1
        if takes_all and privacy.trust == "central":
            replaced = replaced_without_sampling(privacy)
            return f"is about {replaced:.3g}. Compare methods by this figure."
        unknown = "is larger. It depends on the run's plan, and `result.json` will give it."
        slack = privacy.delta * (1 + math.exp(epsilon))
        if slack >= 1:
            return unknown
        return f"{unknown} In any case, {2 * epsilon:.4g} holds with a delta of about {slack:.2g}."


def _nodes_record(plan: DistributedPlan) -> Record:
    secure = plan.secure_sum
    return {**asdict(secure.quorum), "honest_nodes": plan.honest_nodes, "scale": secure.scale}
