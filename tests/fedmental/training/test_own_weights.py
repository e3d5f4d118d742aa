"""Clients that keep weights of their own, against the same rounds in plain PyTorch."""

import copy

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

import fedmental
from fedmental.config.parsing import dump_config, load_config
from fedmental.config.settings import DataSettings, SiteSettings
from fedmental.data.partition import draw, side_at
from fedmental.data.sites import made_up_sites
from fedmental.runs.task import LocalTask
from lightning_modules import Classifier
from tests.support import read_csv

ROUNDS, RATE, MU = 3, 0.2, 0.5
SITES = {"sites.count": 2, "sites.label_skew": 5, "sites.as_clients": True}
OPTIONS = SITES | {"data.synthetic_users": 80, "features.buckets": 16, "trainer.batch_size": 99}
OPTIONS |= {"federation.rounds": ROUNDS, "federation.fraction": 1.0, "stopping.monitor": "none"}
OPTIONS |= {"decision.calibrate": False, "trainer.class_weights": "none"}


class Normed(Classifier):
    def __init__(self, num_features: int, num_classes: int):
        super().__init__(num_classes, learning_rate=RATE, optimizer="sgd")
        self.first = torch.nn.Linear(num_features, 4)
        self.norm = torch.nn.BatchNorm1d(4)
        self.last = torch.nn.Linear(4, num_classes)

    def forward(self, inputs):
        return self.last(self.norm(self.first(inputs)))

    def test_step(self, batch, batch_idx):
        self.log("test_risk", self(batch[0]).softmax(1)[:, 1].mean())


class Ditto:
    def update(self, client):
        own = client.own_weights
        client.own_weights = own + client.train(start=own, mu=MU).update
        return client.train().update


def stepped(model, batch, anchor=None):
    model = copy.deepcopy(model)
    loss = torch.nn.functional.cross_entropy(model(batch[0]), batch[1])
    for weight, pull in zip(model.parameters(), (anchor or model).parameters(), strict=True):
        loss = loss + MU / 2 * (weight - pull.detach()).square().sum()
    loss.backward()
    torch.optim.SGD(model.parameters(), RATE).step()
    model.zero_grad()
    return model


def mean_state(models):
    states = [model.state_dict() for model in models]
    return {name: sum(one[name] for one in states) / len(states) for name in states[0]}


def by_hand(options):
    task = LocalTask(load_config("posts/fedavg", options))
    return task.model, [task.train[rows] for rows in task.train.groups]


def assert_weights(found, expected):
    pair = [{k: v.float() for k, v in one.state_dict().items()} for one in (found, expected)]
    torch.testing.assert_close(*pair, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("local", [None, "norm"])
def test_fedbn_and_fedavg_with_batch_norm(tmp_path, local):
    options = OPTIONS | {"model": Normed, "federation.local_weights": local}
    result = fedmental.run("posts/fedavg", options, out=tmp_path)
    joint, batches = by_hand(options)
    sites = [copy.deepcopy(joint) for _ in batches]
    for _ in range(ROUNDS):
        sites = [stepped(model, batch) for model, batch in zip(sites, batches, strict=True)]
        shared = {k: v for k, v in mean_state(sites).items() if not (local and "norm" in k)}
        for model in sites:
            model.load_state_dict(shared, strict=False)
    assert result["site_model"] == ("personal" if local else "joint")
    for number, expected in enumerate(sites, 1):
        found = fedmental.load(tmp_path, site=f"site-{number}" if local else None)
        assert not found.training
        assert_weights(found, expected)
    risks = [float(row["score_treatment"]) for row in read_csv(tmp_path / "predictions.csv")]
    assert result["test"]["risk"] == pytest.approx(sum(risks) / len(risks), abs=1e-4)
    last = read_csv(tmp_path / "metrics.csv")[-1]
    assert float(last["validation_loss"]) == pytest.approx(result["validation"]["loss"])


def test_ditto(tmp_path):
    options = OPTIONS | {"federation.client_rule": Ditto, "model.learning_rate": RATE}
    fedmental.run("posts/fedavg", options, out=tmp_path)
    joint, batches = by_hand(options)
    own = [copy.deepcopy(joint) for _ in batches]
    for _ in range(ROUNDS):
        own = [stepped(model, batch, joint) for model, batch in zip(own, batches, strict=True)]
        joint.load_state_dict(mean_state([stepped(joint, batch) for batch in batches]))
    assert_weights(fedmental.load(tmp_path), joint)
    assert_weights(fedmental.load(tmp_path, site="site-2"), own[1])


def test_the_best_rounds_own_weights_are_kept(tmp_path):
    options = OPTIONS | {"federation.client_rule": Ditto}
    worst = {"stopping.monitor": "users_seen"}  # It never improves.
    kept = fedmental.run("posts/fedavg", options | worst, out=tmp_path / "long")["steps"]["kept"]
    assert kept < ROUNDS
    fedmental.run("posts/fedavg", options | {"federation.rounds": kept}, out=tmp_path / "short")
    assert_weights(*(fedmental.load(tmp_path / one, site="site-1") for one in ("long", "short")))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"federation.local_weights": "nrom"}, "no trained weight is called nrom"),
        ({"federation.local_weights": "linear", "sites.as_clients": False}, "as_clients"),
        ({"federation.client_rule": Ditto, "sites.as_clients": False}, "no test people"),
        ({"sites.count": 70, "sites.train_people": 5}, "nobody to train on"),
    ],
)
def test_what_cannot_be_scored_is_refused(tmp_path, options, cause):
    with pytest.raises(fedmental.InputError, match=cause):
        fedmental.run("posts/fedavg", OPTIONS | options, out=tmp_path)


@given(st.integers(2, 20), st.sampled_from([0.01, 0.1, 10]), st.integers(0, 99))
def test_every_made_up_site_has_somebody_to_train_on(count, skew, seed):
    people = [(f"person {at}", "ab"[at % 2]) for at in range(120)]
    settings = SiteSettings(count=count, label_skew=skew)
    site_of = made_up_sites(people, settings, DataSettings(), seed)
    training = [one for one in people if side_at(draw(seed, "side", one[0])) == "train"]
    assert len({site_of[one] for one in training}) == count
    assert made_up_sites(people[::-1], settings, DataSettings(), seed) == site_of


def test_a_stored_config_keeps_its_empty_sites(tmp_path):
    options = OPTIONS | {"sites.count": 20, "sites.label_skew": 0.01, "federation.rounds": 1}
    stored = yaml.safe_load(dump_config(load_config("posts/fedavg", options))) | {"format": 3}
    del stored["sites"]["may_be_empty"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(stored))
    assert len(fedmental.run(tmp_path / "config.yaml", out=tmp_path / "then")["by_site"]) < 10
    assert len(fedmental.run("posts/fedavg", options, out=tmp_path / "now")["by_site"]) >= 10
