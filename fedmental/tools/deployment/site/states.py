"""What a site keeps for a run, such as client rules' states. It never leaves the site's folder."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from fedmental.tools.deployment.policy import Site, stored_spellings
from fedmental.training.federated.rule_client import ClientStates, State

STATES = "states"


class SiteStates(ClientStates):
    """`people` are the ids of the clients, in order. `run` is a name, and never used as a path."""

    def __init__(self, site: Site, run: str, recipe: str, people: Sequence[str]) -> None:
        paths = [state_path(site, run + text) for text in stored_spellings(recipe)]
        super().__init__(max(paths, key=Path.exists))
        self._people = people

    def load(self, client: int, round_number: int) -> State:
        return super().load(_number(self._people[client]), round_number)

    def save(self, client: int, round_number: int, state: State) -> None:
        super().save(_number(self._people[client]), round_number, state)


def state_path(site: Site, run: str) -> Path:
    """Return the private folder for what a site keeps of one run."""
    root = site.folder / STATES
    root.mkdir(mode=0o700, exist_ok=True)
    return root / str(_number(run))


def forget_withdrawn(site: Site) -> None:
    """Delete the stored state of everybody who withdrew."""
    for person in {*site.policy.withdrawn, *site.policy.already_removed}:
        for folder in (site.folder / STATES).glob(f"*/{_number(person)}"):
            shutil.rmtree(folder)


def _number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:16])
