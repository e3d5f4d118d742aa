"""Nothing exact or undeclared leaves a site until its owner says so, and `spent` owns up to it."""

import hashlib
import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

import fedmental
from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.tools.deployment.policy import Refused, Site, recipe_of
from fedmental.tools.deployment.protocol import CLASS_COUNTS, RunName
from fedmental.tools.deployment.site.budget import format_spent
from fedmental.tools.deployment.site.client import SiteClient
from fedmental.tools.deployment.site.split import check_split
from fedmental.tools.deployment.site.surveys import SiteSurvey
from strategies import Instructions
from tests.fedmental.tools.deployment.made_up_sites import (
    INTEGERS,
    LOCAL,
    OFFICE,
    QUORUM,
    WEIGHTS,
    Sites,
    client_at,
    described,
    fit,
    office,
    write_site,
)
from tests.support import ROOT, made_up_posts, write_csv

SMALL = {"features.buckets": 8, "federation.rounds": 1}
RUN = RunName(id="a1")
DRAFT = """\
name: clinic
id: id
questions:
  workload: {wording: workload, answers: {low: [], medium: [], high: []}}
  burnout: {wording: burnout, answers: yes_no}
outcomes:
  burnout: {ask: "Burnt out?"}
drop: [conflict, exhaustion, overtime, quitting]
"""


def amend(folder, **changes):
    path = folder / "site.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))
    return folder


@pytest.fixture
def site(tmp_path):
    """With the policy that `deploy` writes."""
    folder = fedmental.deploy(["north"], tmp_path / "net") / "north"
    write_csv(folder / "data.csv", made_up_posts(60))
    (folder / "split.key").write_text("key")
    return folder


def test_the_refusal_names_both_causes_and_its_remedies_work(site, tmp_path):
    with pytest.raises(InputError, match=r"fedmental declare.*`exact_sums: true`"):
        Sites([site]).run("posts/fedavg", SMALL, tmp_path / "run")
    fedmental.declare(site, confirm=True)
    for config, options in (
        ("posts/fedavg", {}),
        ("posts/dp-fedavg", {"privacy.trust": "central"}),
    ):
        with pytest.raises(InputError, match=r"`exact_sums: true`.*Nobody was charged"):
            Sites([site]).run(config, SMALL | options, tmp_path / "run")
    assert not ((tmp_path / "run").exists() or (site / "ledger.json").exists())

    Sites([site]).run("posts/dp-fedavg", SMALL | {"privacy.trust": "local"}, tmp_path / "noised")
    assert 0 < fedmental.spent(site)["spent"] < math.inf
    Sites([amend(site, exact_sums=True)]).run("posts/fedavg", SMALL, tmp_path / "run")
    assert fedmental.spent(site)["spent"] == math.inf


@pytest.mark.parametrize("policy", [{}, {"exact_evaluation": True}])
@pytest.mark.parametrize("asked", [{}, {"users": ()}, {"clip_norm": 1.0}, INTEGERS])
def test_no_request_gets_an_exact_sum_without_consent(tmp_path, policy, asked):
    folder = write_site(tmp_path, exact_sums=False, **policy)
    client = client_at(folder, quorum=QUORUM if asked is INTEGERS else None)
    with pytest.raises(Refused, match="`exact_sums: true`"):
        fit(client, **asked)
    assert "class_counts" not in client.get_properties({CLASS_COUNTS: RUN.text()})["body"]
    assert not (folder / "ledger.json").exists()


def test_a_new_site_serves_an_exact_table_only_with_consent(tmp_path, port):
    net = fedmental.deploy(["north"], tmp_path / "net", port=port)
    site = amend(net / "north", data=OFFICE)
    write_csv(site / "data.csv", office())
    describe, join = fedmental.describe, fedmental.join  # Imported before there are threads.

    def table():
        with ThreadPoolExecutor() as pool:
            pool.submit(join, site, timeout=30)
            return describe(coordinator=net / "coordinator", out=tmp_path / "table", timeout=60)

    with pytest.raises(InputError, match="`exact_sums: true`"):
        table()
    assert not ((tmp_path / "table").exists() or fedmental.spent(site)["runs"])
    amend(site, exact_sums=True)
    assert table()["rows"]
    found = fedmental.spent(amend(site, epsilon=1))
    assert (found["spent"], found["left"]) == (math.inf, 0)


def test_split_learning_needs_consent_too(tmp_path):
    site = Site.open(write_site(tmp_path, office(), data=OFFICE, exact_sums=False))
    own = SiteSurvey(site, site.config(recipe_of(load_config("surveys/split"))))
    with pytest.raises(Refused, match="`exact_sums: true`"):
        check_split(own, RUN)


EXACT_WORK = {
    "updates": fit,
    "class counts": lambda client: client.get_properties({CLASS_COUNTS: RUN.text()}),
    "scores": lambda client: client.evaluate(WEIGHTS, {"sides": "test"}),
}


@pytest.mark.parametrize("work", EXACT_WORK)
def test_after_exact_work_no_budget_is_left_whatever_the_owner_does(tmp_path, work):
    folder = write_site(tmp_path, exact_evaluation=True)
    EXACT_WORK[work](client_at(folder))
    assert fedmental.spent(folder)["runs"][0]["epsilon"] == math.inf

    write_site(folder, epsilon=1)
    found = [fedmental.spent(folder), fedmental.spent(folder, recover=True)]
    (folder / "ledger.json").unlink()
    for one in (*found, fedmental.spent(folder, recover=True)):
        assert (one["spent"], one["left"]) == (math.inf, 0)
        assert "no epsilon holds" in format_spent(one)
        assert "Nothing is left" in format_spent(one)
    if work == "scores":  # The cap is for those who train.
        fit(client_at(folder), **LOCAL)
        found = fedmental.spent(folder)
        assert (found["spent"], found["left"]) == (pytest.approx(1, abs=0.01), 0)
    else:
        with pytest.raises(Refused, match="no cap on epsilon can hold"):
            fit(client_at(folder), **LOCAL)
        fit(client_at(amend(folder, epsilon=None)), **LOCAL)


@pytest.mark.parametrize("version", [2, 3])
def test_a_stored_ledger_that_marked_exact_work_has_no_budget_left(tmp_path, version):
    folder = shutil.copytree(ROOT / "tests" / "stored" / "format-2-site", tmp_path / "north")
    run = {"label": "table", "config": "", "begun": "", "charges": {}, "has_no_noise": True}
    ledger = {"format": version, "spent": {}, "replies": {}, "runs": {"a1": run}}
    if version == 3:
        ledger |= {"everybody": {}, "unsent": "", "writes": 1}
        ledger["checksum"] = hashlib.sha256(json.dumps(ledger, sort_keys=True).encode()).hexdigest()
        (folder / "ledger.mark").write_text('{"format": 1, "writes": 1, "histories": [{}]}')
    (folder / "ledger.json").write_text(json.dumps(ledger))
    found = fedmental.spent(folder)
    assert (found["spent"], found["left"]) == (math.inf, 0)
    if version == 3:
        (folder / "ledger.json").unlink()
        assert fedmental.spent(folder, recover=True)["spent"] == math.inf


@pytest.mark.parametrize(
    "policy",
    [{}, {"epsilon": 1, "undeclared": "warn"}, {"exact_sums": True, "exact_evaluation": True}],
)
@pytest.mark.parametrize("task", ["posts", "surveys"])
def test_no_site_tells_a_list_that_it_has_not_declared(site, policy, task):
    options = {}
    if task == "surveys":
        write_csv(site / "data.csv", office())
        (site / "schema.yaml").write_text(DRAFT)
        policy = policy | {"data": {"path": "data.csv", "schema": "schema.yaml"}}
        options = {"data.outcomes": "absent"}  # Its error would list the outcomes.

    def client(options):
        config = load_config("posts/fedavg" if task == "posts" else "surveys/dp", options)
        return SiteClient(Site.open(site), recipe_of(config))

    amend(site, **policy)
    request = Instructions(1, (0,), **LOCAL).to_config()
    for ask in (described, lambda one: one.fit(WEIGHTS, request)):
        with pytest.raises(Refused, match="not declared public") as refusal:
            ask(client(options))
        assert not {"depression", "burnout"} & set(str(refusal.value).split())
    assert not (site / "ledger.json").exists()
    fedmental.declare(site, confirm=True)
    assert described(client({})).undeclared == []


def test_no_recipe_tells_how_many_people_have_no_label(tmp_path):
    rows = [*made_up_posts(40), ["nobody", "words", ""]]
    folder = write_site(tmp_path, rows, exact_sums=False, labels=["control", "depression"])
    recipe = json.loads(recipe_of(load_config("posts/fedavg")))
    assert sum(described(SiteClient(Site.open(folder), json.dumps(recipe))).counts.values()) == 41
