"""What a protected posts site lets out, whatever options the coordinator picks."""

import json
import math
import shutil
from collections import Counter

import numpy as np
import pytest
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
from scipy.optimize import brentq
from scipy.stats import norm

import fedmental
from fedmental import InputError, TrainingError
from fedmental.tools.deployment.policy import Refused, Site
from fedmental.tools.deployment.protocol import Description
from fedmental.tools.deployment.site import sums as site_sums
from fedmental.tools.deployment.site.client import SiteClient
from fedmental.tools.deployment.site.ledger import decoded, epsilon_of
from fedmental.training.federated.local import LocalTrainer
from strategies import Instructions, UpdateSum, fedavg
from tests.fedmental.tools.deployment.made_up_sites import (
    CSSRS,
    INTEGERS,
    LOCAL,
    MASKED,
    QUORUM,
    WEIGHTS,
    Sites,
    client_at,
    declared,
    described,
    fit,
    sides_of,
    write_site,
)
from tests.support import ROOT, made_up_posts

DISCLOSURE = "I was diagnosed with depression"


def told(folder, options):
    try:
        return described(client_at(folder, options))
    except Refused as error:
        return str(error)


@pytest.mark.parametrize("policy", [{}, {"epsilon": 1, "exact_evaluation": True}])
@pytest.mark.parametrize(
    "options",
    [
        {"data.exclude_labels": ["attempt"]},
        {"data.exclude_labels": ["attempt", "behavior", "ideation"]},
        {"data.exclude_labels": ["atempt"]},
        {"data.at_risk": ["attempt"]},
        {"data.classes": "all"},
        {"data.classes": "all", "data.exclude_labels": ["attempt"]},
        {"data.remove_disclosures": True, "data.clean": False},
        {"data.train_samples": 3, "data.test_samples": 2},
    ],
)
def test_files_that_differ_in_one_person_tell_the_coordinator_the_same(tmp_path, policy, options):
    rows = made_up_posts(40, CSSRS[:4])
    files = [[*rows, ["last", "fine", "ideation"]], [*rows, ["last", DISCLOSURE, "attempt"]]]
    first, second = (told(write_site(tmp_path / "s", one, **policy), options) for one in files)
    assert first == second
    if isinstance(first, Description):
        assert sum(first.counts.values()) == 41


def test_a_site_that_waives_everything_drops_whom_the_options_leave_out(tmp_path):
    folder = write_site(tmp_path / "s", exact_evaluation=True, withdrawn=["person004"])
    found = told(folder, {"data.exclude_labels": ["attempt"]})
    assert sum(found.counts.values()) == 48


def test_a_site_tells_its_whole_list_of_labels_and_no_label_beyond_it(tmp_path):
    listing = write_site(tmp_path / "s", labels=[*CSSRS, "other"])
    assert told(listing, {}).labels.names == sorted([*CSSRS, "other"])
    refusal = told(write_site(tmp_path / "s", labels=list(CSSRS[:4])), {})
    assert "not in its policy's `labels`" in refusal
    assert "attempt" not in refusal


def test_those_left_out_send_zero_and_keep_their_weight(tmp_path):
    options = {"data.exclude_labels": ["attempt"], "data.remove_disclosures": True}
    rows = [*made_up_posts(60, CSSRS), *[["person000", DISCLOSURE, "supportive"]] * 3]
    protected = client_at(write_site(tmp_path / "a", rows), options)
    waiving = client_at(write_site(tmp_path / "b", rows, exact_evaluation=True), options)
    assert fit(protected)[0][0] == pytest.approx(fit(waiving)[0][0], abs=1e-6)
    for asked in ({}, {"weigh_by_examples": True}, LOCAL):
        assert fit(protected, **asked)[1:] == fit(client_at(tmp_path / "a"), **asked)[1:]


def test_those_left_out_still_add_their_noise_and_are_charged(tmp_path):
    folder = write_site(tmp_path / "s", epsilon=1)
    client = client_at(folder, {"data.exclude_labels": ["attempt"], "features.buckets": 4096})
    train = sides_of(client)["train"]
    rows = tuple(at for at, user in enumerate(train) if user.level == "attempt")
    asked = Instructions(1, rows, hosted=len(train), **LOCAL).to_config()
    (total,), weight, _ = client.fit([np.zeros((2, 4096), np.float32), WEIGHTS[1]], asked)
    assert total.std() == pytest.approx(LOCAL["noise_std"] * len(rows) ** 0.5, rel=0.05)
    assert weight == len(json.loads((folder / "ledger.json").read_text())["spent"]) == len(rows)


def test_failures_count_nobody(tmp_path, monkeypatch):
    updates = LocalTrainer.updates

    def failing(self, start, examples, users, *more):
        for user in users:
            if user in doomed:
                yield ValueError("broken")
            else:
                yield from updates(self, start, examples, [user], *more)

    monkeypatch.setattr(LocalTrainer, "updates", failing)
    client, doomed = client_at(write_site(tmp_path / "s", epsilon=9)), {1}
    assert fit(client, users=(0, 1, 2), **LOCAL)[1:] == (3, LOCAL | {"node_variance": 0})
    doomed = range(1000)
    with pytest.raises(Refused, match="made-up user"):
        fit(client, 2, users=(), **LOCAL)


def test_training_seeds_are_secret(tmp_path, monkeypatch):
    seeds, real = [], site_sums.sum_updates

    def noting(*arguments, **options):
        seeds.append(options["seed"])
        return real(*arguments, **options)

    monkeypatch.setattr(site_sums, "sum_updates", noting)
    client = client_at(write_site(tmp_path / "s"))
    fit(client)
    fit(client)
    assert len(set(seeds)) == 2
    assert min(seeds) > 2**64


@pytest.mark.parametrize(
    ("policy", "asked", "fewest"),
    [
        ({"honest_nodes": 3}, INTEGERS, 5),
        ({"honest_nodes": 3, "fewest_people": 2}, INTEGERS, 2),
        ({"honest_nodes": 3, "fewest_people": 8}, MASKED, 8),
    ],
)
def test_a_sum_holds_nobody_or_the_fewest_people(tmp_path, policy, asked, fewest):
    client = client_at(write_site(tmp_path / "s", **policy), quorum=QUORUM)
    with pytest.raises(Refused, match=f"at least {fewest}. Raise --federation.fraction"):
        fit(client, users=tuple(range(fewest - 1)), **asked)
    assert fit(client, users=tuple(range(fewest)), **asked)[0][0][:-3].any()
    fit(client, users=(), **asked)


def test_options_cannot_thin_a_sum_below_the_fewest_people(tmp_path):
    folder = write_site(tmp_path / "s", fewest_people=3)
    client = client_at(folder, {"data.exclude_labels": ["attempt"]})
    levels = [user.level for user in sides_of(client)["train"]]
    silent = [at for at, level in enumerate(levels) if level == "attempt"]
    (total,), weight, _ = fit(client, users=(levels.index("ideation"), *silent[:2]))
    assert (total.any(), weight) == (False, 3)


def test_a_side_with_too_few_people_is_not_scored(tmp_path):
    rows = made_up_posts(200)
    sides = sides_of(client_at(write_site(tmp_path / "s", rows)))
    fewest = len(sides["validation"]) + 1
    client = client_at(
        write_site(tmp_path / "s", rows, exact_evaluation=True, fewest_people=fewest)
    )
    found = client.evaluate(WEIGHTS, {"sides": "validation test"})[2]
    totals = [np.frombuffer(found[side])[:-1].sum() for side in ("validation", "test")]
    assert totals == [0, len(sides["test"])]


def gaussian_epsilon(mu):
    def excess(e):
        return norm.cdf(mu / 2 - e / mu) - math.exp(e) * norm.cdf(-mu / 2 - e / mu) - 1e-5

    return brentq(excess, 0, 50)


def test_the_cap_has_one_definition_of_neighbours(tmp_path):
    folder = write_site(tmp_path / "s", epsilon=1, honest_nodes=3, neighbours="replace")
    with pytest.raises(Refused, match=r"epsilon to 2\.\d+, past the policy's 1 \(replace"):
        fit(client_at(folder, quorum=QUORUM), **MASKED)
    write_site(folder, epsilon=1, honest_nodes=3)
    fit(client_at(folder, quorum=QUORUM), **MASKED)


def test_a_stored_site_keeps_its_charges_and_replays_only_what_was_not_masked(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "stored" / "format-1-site", tmp_path / "north")
    declared(folder)
    old = json.loads((folder / "ledger.json").read_text())
    local, *masked = map(decoded, old["replies"].values())

    def client(quorum=None):
        return SiteClient(Site.open(folder), (folder / "recipe.json").read_text(), quorum)

    policy = folder / "site.yaml"
    stored = policy.read_text()
    policy.write_text(stored.replace("honest_nodes: 3 ", "honest_nodes: null "))
    assert np.array_equal(fit(client(), **LOCAL)[0][0], local[:-2])
    policy.write_text(stored.replace("epsilon: 3 ", "epsilon: 3.5 "))
    assert not np.array_equal(fit(client(QUORUM), **MASKED)[0][0], masked[0])

    new = json.loads((folder / "ledger.json").read_text())
    assert (new["format"], len(new["replies"])) == (4, 1)
    trained = {user.id for user in sides_of(client())["train"]}
    for person, history in old["spent"].items():
        assert sum(new["spent"][person].values()) == sum(history.values()) + (person in trained)
    history = Counter(max(new["spent"].values(), key=len))
    assert [json.loads(name)["neighbours"] for name in history] == ["replace"] * 2 + [
        "zero-out"
    ] * 2
    # One response at 0.5, one Gaussian and three sums. Renyi's bound is a little above the exact.
    # Against another site, the two stored sums had two thirds of their noise: 1.5 + 1.5 + 1.
    for neighbours, sensitivity in (("zero-out", 1005), ("replace", 2010)):
        exact = 0.5 + gaussian_epsilon(math.sqrt(1 / 3.74**2 + 4 * (sensitivity / 4100) ** 2))
        assert exact < epsilon_of(history, 1e-5, neighbours) < 1.1 * exact

    policy.write_text(policy.read_text() + "neighbours: replace\n")
    with pytest.raises(Refused, match="past the policy's 3"):
        fit(client(QUORUM), **MASKED)


def run_across(folders, out, options, is_down=lambda site, stage: False):
    def before(site, message):
        if is_down(site, message.content.config_records.get(RECORD_KEY_CONFIGS, {}).get(Key.STAGE)):
            raise ConnectionError("unplugged")

    options = {"features.encoder": None, "privacy.trust": "distributed"} | options
    return Sites(folders, before).run("posts/dp", options, out)


def test_a_round_asked_for_again_has_fresh_noise_and_is_charged_again(tmp_path, monkeypatch):
    folders = [write_site(tmp_path / f"s{at}", epsilon=3, honest_nodes=3) for at in range(4)]
    sums, sent = [], []
    unmask, reply = fedavg.unmasked_sum, UpdateSum.to_masked_reply

    def unmasking(*arguments):
        sums.append(unmask(*arguments)[0])
        raise TrainingError("the coordinator stops")

    def replying(*arguments):
        sent.append(reply(*arguments))
        return sent[-1]

    def is_down(site, stage):
        return site == "s3" and stage in (Stage.COLLECT_MASKED_VECTORS, Stage.UNMASK)

    monkeypatch.setattr(fedavg, "unmasked_sum", unmasking)
    monkeypatch.setattr(UpdateSum, "to_masked_reply", replying)
    options = {"aggregation.dropout_share": 0.25}
    for name, more in (("first", [is_down]), ("again", [])):
        with pytest.raises(TrainingError, match="the coordinator stops"):
            run_across(folders, tmp_path / name, options, *more)

    assert len(sent) == 3 + 4
    # With replayed replies, the difference would be the last site's, with only its own noise.
    assert not np.array_equal(sums[1] - sums[0], sent[-1][0][0][:-3])
    ledgers = [json.loads((folder / "ledger.json").read_text()) for folder in folders]
    times = [{sum(one.values()) for one in ledger["spent"].values()} for ledger in ledgers]
    assert times == [{2}, {2}, {2}, {1}]
    assert not any(ledger["replies"] for ledger in ledgers)


def test_sites_capped_at_one_serve_a_distributed_run_at_one(tmp_path):
    folders = [write_site(tmp_path / f"s{at}", epsilon=1, honest_nodes=3) for at in range(3)]
    options = {"data.exclude_labels": ["indicator"]}
    result = run_across(folders, tmp_path / "run", options)
    assert sum(result["counts"].values()) == 180
    assert "still in the counts" in result["data"]["warnings"][-1]


def test_a_withdrawn_id_that_matches_nobody_is_an_error(tmp_path, caplog):
    folder = write_site(tmp_path / "s", withdrawn=["person001", "Person002"])
    with pytest.raises(InputError, match=r"site.yaml, withdrawn: .* the id 'Person002'\. "):
        fedmental.join(folder)
    with pytest.raises(InputError, match="matches nobody") as sent:
        run_across([folder], tmp_path / "run", {})
    assert "erson0" not in str(sent.value)
    assert "Person002" in caplog.text

    write_site(folder, withdrawn=["person001", "Person002"], already_removed=["Person002"])
    assert sum(map(len, sides_of(client_at(folder)).values())) == 58  # Both are gone.
