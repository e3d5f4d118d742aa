"""What training reports besides the model."""

from dataclasses import dataclass

from strategies import Ledger


@dataclass(frozen=True)
class Outcome:
    ledger: Ledger
    client_updates: int = 0
    failed_updates: int = 0
