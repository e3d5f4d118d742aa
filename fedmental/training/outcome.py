"""What training reports besides the model."""

from dataclasses import dataclass

from strategies import PrivacyPlan


@dataclass(frozen=True)
class Outcome:
    """`plan` is the one that ran: a resumed run's is its first start's."""

    plan: PrivacyPlan | None = None
    client_updates: int = 0
    failed_updates: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
