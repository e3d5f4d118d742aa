"""Client rules, featurisers and readers at sites. No network is used."""

import ast
import json
import sys

import numpy as np
import pytest
from lightning import Callback

import fedmental
from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.tools.deployment.policy import Refused, Site, recipe_of
from strategies import Rule
from tests.fedmental.tools.deployment.made_up_sites import (
    LOCAL,
    Sites,
    client_at,
    fit,
    sides_of,
    write_site,
)
from tests.support import ROOT, assert_same_model, made_up_posts, read_csv

WORDS = "tests.fedmental.features.test_featurisers.Words"
COUNTING = f"{__name__}.Counting"
COUNT = {"rule": Rule(COUNTING).to_text(), "size": 1, "run": "../../elsewhere"}


class Counting:
    def update(self, client):
        client.state["times"] = client.state.get("times", np.zeros(1)) + 1
        return client.state["times"]


class First:
    def __init__(self, rows):
        self.rows = rows

    def read(self, path):
        return read_csv(path)[: self.rows]


class Peeking(Callback):
    def on_train_batch_end(self, *arguments):
        pass


def across(folders, out, options):
    """Gives every config that a site's `fit` was sent."""
    sent = []

    def note(site, message):
        sent.append(dict(message.content.config_records.get("fitins.config", {})))

    Sites(folders, note).run("posts/fedavg", options, out)
    return [one for one in sent if one]


def test_sites_train_scaffold_on_own_features_as_a_simulation_does(tmp_path):
    classes = ["lightning_modules.LinearClassifier", "strategies.scaffold.ScaffoldRule", WORDS]
    site = write_site(tmp_path / "s", made_up_posts(40), exact_evaluation=True, classes=classes)
    options = {
        "strategy": "strategies.Scaffold",
        "features.class_path": WORDS,
        "features.init_args": {"buckets": 16},
        "trainer.gradient_clip_val": 0.3,
        "federation.rounds": 3,
        "federation.fraction": 1.0,
        "federation.local_epochs": 2,
        "stopping.monitor": "none",
    }
    sent = across([site], tmp_path / "sites", options)
    data = {"data.path": site / "data.csv", "data.split_keys": str(site / "split.key")}
    fedmental.run("posts/fedavg", options | data, out=tmp_path / "simulated")

    assert_same_model(tmp_path / "sites", tmp_path / "simulated", atol=1e-5)
    at_sites, simulated = (
        [float(row["train_loss"]) for row in read_csv(tmp_path / name / "metrics.csv")]
        for name in ("sites", "simulated")
    )
    assert at_sites == pytest.approx(simulated, rel=1e-3)
    assert len({one["run"] for one in sent}) == 1
    assert tmp_path.name not in repr(sent)


@pytest.mark.parametrize(("secure", "exact"), [(False, False), (True, False), (True, True)])
def test_the_loss_needs_every_sites_consent(tmp_path, secure, exact):
    folders = [
        write_site(tmp_path / f"s{at}", made_up_posts(40), exact_evaluation=exact or at > 0)
        for at in range(3)
    ]
    options = {"features.buckets": 8, "federation.rounds": 1, "aggregation.secure": secure}
    across(folders, tmp_path / "run", options | {"federation.local_epochs": 1})
    loss = read_csv(tmp_path / "run" / "metrics.csv")[0].get("train_loss")
    assert (float(loss) == pytest.approx(np.log(2), abs=0.01)) if exact else not loss


def test_state_is_kept_by_person_and_run_and_goes_with_consent(tmp_path):
    policy = {"classes": ["lightning_modules.LinearClassifier", COUNTING]}
    folder = write_site(tmp_path / "s", **policy)
    client = client_at(folder)

    def times(number, users, **more):
        return fit(client, number, users, **COUNT | more)[0][0].item()

    assert [times(1, (0, 1)), times(2, (1,)), times(2, (1,))] == [2, 2, 2]
    assert times(2, (1,), run="another") == 1
    assert len(list(folder.glob("states/*/*"))) == 3
    write_site(folder, withdrawn=[sides_of(client)["train"][0].id], **policy)
    client = client_at(folder)
    assert len(list(folder.glob("states/*/*"))) == 2
    assert times(3, (0,)) == 3
    assert [path.name for path in tmp_path.iterdir()] == ["s"]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"rule": Rule("tabnanny.Whitespace").to_text()}, "not among the policy's `classes`"),
        ({"rule": Rule("lightning_modules.LinearClassifier").to_text()}, "is a model"),
        ({"rule": Rule(COUNTING, {"a": {"b": 1}}).to_text()}, "plain values"),
        ({"rule": "["}, "malformed"),
        (COUNT | {"size": 2**40}, "at most"),
        (COUNT | {"extras": 2}, "malformed"),
        ({"size": 1}, "does not fit"),
        (LOCAL | {"masks_loss": True}, "malformed"),
    ],
)
def test_rules_beyond_the_policy(tmp_path, asked, cause):
    folder = write_site(tmp_path / "s", classes=["lightning_modules.LinearClassifier", COUNTING])
    with pytest.raises(Refused, match=cause):
        fit(client_at(folder), **asked)
    assert "tabnanny" not in sys.modules


def test_a_recipe_names_no_unlisted_featuriser_or_encoder(tmp_path):
    site = Site.open(write_site(tmp_path / "s"))
    recipe = json.loads(recipe_of(load_config("posts/fedavg", {"features.class_path": WORDS})))
    with pytest.raises(Refused, match="`classes`"):
        site.checked(json.dumps(recipe))
    recipe["model"]["init_args"]["encoder"] = "somewhere/else"
    with pytest.raises(Refused, match="`pretrained`"):
        site.checked(json.dumps(recipe))


def test_a_recipe_without_new_options_is_the_stored_text():
    stored = (ROOT / "tests" / "stored" / "format-1-site" / "recipe.json").read_text()
    config = load_config(
        ROOT / "tests/stored/format-2-configs/posts/fedavg.yaml", {"features.buckets": 8}
    )
    assert recipe_of(config) == stored.strip()


def test_a_resumed_request_is_a_repeat(tmp_path):
    client = client_at(write_site(tmp_path / "s", epsilon=1))
    first = fit(client, **LOCAL)[0][0]
    again = fit(client, rounds=9, run="moved", validated='{"loss": [1]}', **LOCAL)[0][0]
    assert np.array_equal(first, again)


def test_a_site_has_its_own_reader(tmp_path):
    reader = {"class_path": f"{__name__}.First", "init_args": {"rows": 80}}
    client = client_at(write_site(tmp_path / "s", data={"path": "data.csv", "reader": reader}))
    assert sum(map(len, sides_of(client).values())) == 40


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"strategy": "flwr.server.strategy.FedMedian"}, "each client's own update"),
        ({"trainer.callbacks": [Peeking]}, "Peeking would have to run at the sites"),
        ({"data.reader": First}, "a coordinator reads no data"),
    ],
)
def test_what_sites_cannot_serve(deployed, tmp_path, options, cause):
    folder = deployed(north={}) / "coordinator"
    with pytest.raises(InputError, match=cause):
        fedmental.coordinate(folder, "posts/fedavg", options, out=tmp_path / "run")


def test_deployment_uses_only_flowers_public_modules():
    """To import-linter, all of Flower is one module."""
    imported = set()
    for path in (ROOT / "fedmental" / "deployment").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                imported.add(node.module)
            elif isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
    public = {f"flwr.{name}" for name in ("app", "client", "clientapp", "common", "serverapp")}
    assert {name for name in imported if name.startswith("flwr")} <= public
