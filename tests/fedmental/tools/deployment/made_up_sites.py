"""Sites' folders, requests to them, and whole runs over the in-process grid."""

import json
import random

import numpy as np
import yaml

import fedmental
from fedmental.config.parsing import load_config
from fedmental.tools.deployment.coordinator.coordinate import across_sites
from fedmental.tools.deployment.coordinator.task import run_on_grid
from fedmental.tools.deployment.policy import Site, recipe_of
from fedmental.tools.deployment.protocol import BODY, Description
from fedmental.tools.deployment.site.client import SiteClient
from fedmental.tools.deployment.site.join import SiteApp
from fedmental.training.federated.grids import InProcessGrid
from strategies import Instructions, Quorum
from tests.support import made_up_posts, write_csv

CSSRS = ("supportive", "indicator", "ideation", "behavior", "attempt")
WEIGHTS = [np.zeros((2, 8), np.float32), np.zeros(2, np.float32)]
LOCAL = {"clip_norm": 1.0, "noise_std": 2 * 3.74}  # Epsilon 0.997.
QUORUM = Quorum(3, 3)
INTEGERS = {"scale": 1000.0, "limit": QUORUM.limit}
MASKED = INTEGERS | {"clip_norm": 1.0, "node_variance": 4100**2 / 2}
OFFICE = {"path": "data.csv", "schema": "synthetic-office"}


def write_site(folder, rows=None, **policy):
    """Unless `policy` says otherwise, it has declared its labels and allows exact sums."""
    folder.mkdir(exist_ok=True)
    write_csv(folder / "data.csv", rows or made_up_posts(60, CSSRS))
    (folder / "split.key").write_text("key")
    own = {"name": folder.name, "coordinator": "127.0.0.1:1", "data": {"path": "data.csv"}}
    own["exact_sums"] = True
    if rows and rows[0][-1] == "label" and not (found := {row[-1] for row in rows[1:]}) <= {*CSSRS}:
        own["labels"] = sorted(found)
    (folder / "site.yaml").write_text(yaml.safe_dump(own | policy))
    return folder


def declared(folder):
    """Take the upgrade step that a copy of a stored site needs."""
    fedmental.declare(folder, confirm=True)
    return folder


def office(people=80, prefix="p", burnout=None):
    """Burnout follows exhaustion, unless `burnout` gives it for each id."""
    chance, levels = random.Random(prefix), ["low", "medium", "high"]
    rows = [["id", "workload", "conflict", "exhaustion", "overtime", "quitting", "burnout"]]
    for at in range(people):
        answers = chance.choices(levels, k=3)
        usual = "yes" if answers[2] == "high" else "no"
        person = f"{prefix}{at}"
        rows.append([person, *answers, at % 30, "no", burnout(person) if burnout else usual])
    return rows


def client_at(folder, options=None, quorum=None):
    config = load_config("posts/fedavg", {"features.buckets": 8} | (options or {}))
    return SiteClient(Site.open(folder), recipe_of(config), quorum)


def described(client):
    return Description.read(client.get_properties({})[BODY])


def sides_of(client):
    return client.holdings({}).sides


def fit(client, number=1, users=None, weights=WEIGHTS, **asked):
    hosted = described(client).people
    users = tuple(range(hosted)) if users is None else users
    return client.fit(weights, Instructions(number, users, hosted=hosted, **asked).to_config())


def charges(folder):
    """The different numbers of times that the site's people have been charged."""
    path = folder / "ledger.json"
    spent = json.loads(path.read_text())["spent"] if path.exists() else {}
    return {sum(history.values()) for history in spent.values()}


class Sites:
    """`before(name, message)` sees each message, and may raise ConnectionError to lose it."""

    def __init__(self, folders, before=lambda name, message: None):
        self.folders = {folder.name: folder for folder in folders}
        self.before = before

    def run(self, config, options, out, resume=False):
        config = across_sites(load_config(config, options), len(self.folders))
        self.apps = {name: SiteApp(folder) for name, folder in self.folders.items()}
        names = list(self.folders)

        def deliver(message, context):
            name = names[context.node_config["partition-id"]]
            self.before(name, message)
            context.run_config["recipe"] = recipe_of(config)
            return self.apps[name](message, context)

        return run_on_grid(config, InProcessGrid(deliver, names), out, resume)

    def as_simulated(self):
        folders = list(self.folders.values())
        return {
            "data.path": [str(folder / "data.csv") for folder in folders],
            "data.split_keys": [str(folder / "split.key") for folder in folders],
        }
