"""A site's policy, against requests that are made up here. No network is used."""

import json
from dataclasses import replace

import numpy as np
import pytest

from fedmental.config.parsing import load_config
from fedmental.tools.deployment.policy import Refused, Site, recipe_of
from fedmental.tools.deployment.site.client import SiteClient
from strategies import Quorum
from tests.fedmental.tools.deployment import made_up_sites
from tests.fedmental.tools.deployment.made_up_sites import (
    LOCAL,
    MASKED,
    QUORUM,
    WEIGHTS,
    described,
    sides_of,
)
from tests.support import made_up_posts, write_csv


@pytest.fixture
def client_of(deployed):
    def client_of(quorum=None, options=None, **policy):
        folder = deployed(north=policy) / "north"
        write_csv(folder / "data.csv", made_up_posts(100))
        config = load_config("posts/fedavg", {"features.buckets": 8} | (options or {}))
        return SiteClient(Site.open(folder), recipe_of(config), quorum)

    return client_of


def fit(client, number=1, users=(0, 1), **asked):
    return made_up_sites.fit(client, number, users, **asked)[0][0]


def test_the_cap_holds_for_each_person_and_a_repeat_is_free(client_of):
    client = client_of(epsilon=1)
    first = fit(client, **LOCAL)
    assert np.array_equal(fit(client, **LOCAL), first)
    assert not np.array_equal(fit(client, 2, (2, 3), **LOCAL), first)
    with pytest.raises(Refused, match=r"epsilon to 1\.46, past the policy's 1"):
        fit(client, 3, (1, 4), **LOCAL)
    fit(client, 3, (4,), **LOCAL)


@pytest.mark.parametrize(
    ("policy", "quorum", "asked", "cause"),
    [
        ({"epsilon": 8}, None, {}, "needs local or distributed noise"),
        ({"epsilon": 8}, None, {"clip_norm": 1.0}, "needs local or distributed noise"),
        ({"epsilon": 8}, None, {"noise_std": 99.0}, "needs local or distributed noise"),
        ({"epsilon": 8}, None, LOCAL | {"noise_std": float("nan")}, "malformed"),
        ({"epsilon": 8}, None, LOCAL | {"users": (0, 0)}, "a user twice"),
        ({"epsilon": 8}, None, MASKED, "do not fit"),
        ({"epsilon": 1}, QUORUM, MASKED, "past the policy's 1"),
        ({"epsilon": 1, "honest_nodes": 3}, QUORUM, MASKED | {"scale": 1e9}, "overflow"),
        ({"honest_nodes": 3}, None, LOCAL, "at least 3 nodes"),
        ({"honest_nodes": 3}, Quorum(3, 2), MASKED, "at least 3 nodes"),
        ({}, None, {"weights": WEIGHTS[::-1]}, "model's shape"),
    ],
)
def test_requests_beyond_the_policy(client_of, policy, quorum, asked, cause):
    with pytest.raises(Refused, match=cause):
        fit(client_of(quorum, **policy), **asked)


def test_a_share_of_noise_is_enough_among_the_policys_honest_nodes(client_of):
    reply = fit(client_of(QUORUM, epsilon=1, honest_nodes=3), **MASKED)
    assert np.array_equal(reply, np.rint(reply))
    assert reply[:-3].std() > 1000


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"model": "tests.outside.Perceptron"}, "classes"),
        ({"features.encoder": "/somewhere/else"}, "pretrained"),
        ({"features.markers": "/somewhere/else"}, "markers"),
    ],
)
def test_a_message_names_no_class_or_path(client_of, options, key):
    with pytest.raises(Refused, match=f"not among the policy's `{key}`"):
        client_of(options=options)


def test_other_options_in_a_recipe_are_not_read(deployed):
    site = Site.open(deployed(north={}) / "north")
    recipe = json.loads(recipe_of(load_config("posts/fedavg")))
    recipe["data"]["path"], recipe["strategy"] = "other.csv", {"class_path": "absent.Class"}
    assert site.config(json.dumps(recipe)).data.path == str(site.folder / "data.csv")
    with pytest.raises(Refused, match="malformed"):
        site.config("[]")


def test_withdrawal_moves_nobody_else(client_of):
    client = client_of()
    gone, site = sides_of(client)["train"][0], client._site
    policy = site.policy.model_copy(update={"withdrawn": [gone.id]})
    after = SiteClient(replace(site, policy=policy), client._recipe)
    assert sides_of(after) == sides_of(client) | {"train": sides_of(client)["train"][1:]}


@pytest.mark.parametrize("exact", [False, True])
def test_evaluation_is_charged_unless_waived(client_of, exact):
    client = client_of(epsilon=1, exact_evaluation=exact)
    counts = np.frombuffer(client.evaluate(WEIGHTS, {"sides": "test"})[2]["test"])
    assert (counts[:-1].sum() == described(client).counts["test"], bool(counts[-1])) == (
        exact,
        exact,
    )
    other = [array + 1 for array in WEIGHTS]
    if exact:
        client.evaluate(other, {"sides": "test"})
    else:
        with pytest.raises(Refused, match="past the policy's 1"):
            client.evaluate(other, {"sides": "test"})


@pytest.mark.parametrize("weights", ["[1]", "[1, -1]", "[1, NaN]", "[[1, 2]]", "{}", "heavy"])
def test_class_weights_that_do_not_fit_are_refused(client_of, weights):
    with pytest.raises(Refused, match=r"malformed|class weights"):
        client_of().evaluate(WEIGHTS, {"sides": "test", "class_weights": weights})


def test_a_policy_can_say_that_ids_which_look_alike_are_different_people(deployed):
    site = Site.open(deployed(north={"data": {"path": "data.csv", "same_people": False}}) / "north")
    assert site.config(recipe_of(load_config("posts/fedavg"))).data.same_people is False
