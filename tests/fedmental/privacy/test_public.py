"""Nothing but the weights' values may tell one person's data in a guaranteed export."""

import json
import logging
import math
import random
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import fedmental
from fedmental import InputError
from fedmental.cli import main
from fedmental.config.parsing import load_config
from fedmental.data import labels
from fedmental.data.partition import draw
from fedmental.data.surveys import loading
from fedmental.features.prepared import prepare
from fedmental.runs import tracking
from fedmental.runs.folder import read_run, schema_files
from fedmental.runs.migration import migrated_result
from fedmental.tools.exports.facts import facts_of
from strategies import FedAvg
from tests.fedmental.tools.deployment.made_up_sites import Sites, write_site
from tests.fedmental.tools.exports.test_exports import all_but_weights
from tests.support import ROOT, saved_weights, write_csv

SECURE = {"privacy.noise": "secure"}
WORDS = "my aunt in the hostel"
LABELS = ["control", "depression", "psychosis"]
SCHEMA = """
name: clinic
public: true
id: id
invalid_if: {careless: [yes]}
drop: [site]
questions:
  sad: {wording: Sad, answers: [never, sometimes, often]}
  support: {wording: Support, answers: [friends, family, other], other: other}
  ill: {wording: Ill, answers: yes_no}
outcomes:
  ill: {ask: "Ill?"}
"""
POSTS = {"features.encoder": None, "features.buckets": 16, "data.labels": LABELS}
# With fewer nodes than the default, a leak of the number of people would not show.
DISTRIBUTED = {"privacy.trust": "distributed", "federation.rounds": 2}
MECHANISMS = {
    "posts central": ("posts/dp", POSTS),
    "posts local": ("posts/dp", POSTS | {"privacy.trust": "local"}),
    "posts distributed": ("posts/dp", POSTS | DISTRIBUTED),
    "posts dp-sgd": ("posts/dp-sgd", POSTS | {"trainer.epochs": 1, "trainer.batch_size": 16}),
    "surveys central": ("surveys/dp", {}),
    "surveys distributed": (
        "surveys/dp",
        DISTRIBUTED | {"privacy.epsilon": 400},
    ),
    "surveys randomised": ("surveys/linear", {"privacy.epsilon": 8, "trainer.epochs": 1}),
    "surveys synthetic": (
        "surveys/linear",
        {"privacy.epsilon": 1, "privacy.mechanism": "synthetic", "trainer.epochs": 1}
        | {"data.site_column": "site"},
    ),
}
POSTS_CHANGES = [{"label": "psychosis"}, {"label": ""}, {"text": ""}, {"text": WORDS}, "visits"]
SURVEY_CHANGES = [
    {"support": WORDS},
    {"careless": "yes"},
    {"sad": "", "support": "", "ill": ""},
    {"ill": ""},
    {"site": "forensic unit"},
    "visits",
]


def people(task, count=60, seed=0):
    chance = random.Random(seed)
    if task == "posts":
        return [
            {"id": f"P{n}", "text": chance.choice(["i am sad", "we walk"]), "label": LABELS[n % 2]}
            for n in range(count)
        ]
    return [
        {
            "id": f"P{n}",
            "careless": "no",
            "site": "general",
            "sad": chance.choice(["never", "sometimes", "often"]),
            "support": chance.choice(["friends", "family"]),
            "ill": chance.choice(["yes", "no"]),
        }
        for n in range(count)
    ]


def changed(rows, person, change):
    if change == "visits":
        return rows + [rows[person]] * 3
    return [row | change if at == person else row for at, row in enumerate(rows)]


def table(rows):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def trained(folder, config, options, rows, schema=SCHEMA):
    options = {"data.path": write_csv(folder / "data.csv", table(rows))} | SECURE | options
    if config.startswith("surveys"):
        (folder / "schema.yaml").write_text(schema)
        options["data.schema"] = folder / "schema.yaml"
    fedmental.run(config, options, out=folder / "run")
    return folder / "run"


def exported(folder, config, options, rows):
    run = trained(folder, config, options, rows)
    files = all_but_weights(fedmental.export(run, out=folder / "export"))
    assert json.loads(files["export.json"])["guarantee"]
    return files


def has_guarantee(run, out):
    """Whether a plain export is written. If not, the way round must claim nothing."""
    try:
        fedmental.export(run, out=out)
        is_written = True
    except InputError as refusal:
        is_written, message = False, str(refusal)
    if not is_written:
        assert "fedmental declare" in message
        assert not out.exists()
        fedmental.export(run, out=out, no_guarantee=True)
    assert json.loads((out / "export.json").read_text())["guarantee"] == is_written
    return is_written


TRAINEE = next(n for n in range(60) if draw(0, "side", f"P{n}") < 0.7)


@pytest.mark.parametrize("name", MECHANISMS)
def test_any_change_to_one_person_leaves_the_same_bytes(name, tmp_path_factory):
    config, options = MECHANISMS[name]
    task = name.split()[0]
    rows, changes = people(task), POSTS_CHANGES if task == "posts" else SURVEY_CHANGES
    expected = exported(tmp_path_factory.mktemp("own"), config, options, rows)

    @settings(max_examples=4)
    @given(st.integers(0, len(rows) - 1), st.sampled_from(changes))
    @example(TRAINEE, changes[1])
    def check(person, change):
        folder = tmp_path_factory.mktemp("changed")
        assert exported(folder, config, options, changed(rows, person, change)) == expected

    check()


def classes_from_the_data(monkeypatch):
    real = labels.declared_task

    def leaking(sources, data, notes):
        return real(sources, replace(data, labels=None), notes)[0], True

    monkeypatch.setattr("fedmental.data.posts.loading.declared_task", leaking)


def unlabelled_are_not_counted(monkeypatch):
    monkeypatch.setattr("fedmental.data.posts.loading._others", lambda *_: ())


def invalid_are_not_counted(monkeypatch):
    monkeypatch.setattr(loading, "as_counted", lambda survey, _: survey)


def sites_are_in_the_ledger(monkeypatch):
    monkeypatch.delattr("fedmental.training.synthetic.SyntheticRespondents.public_ledger")


@pytest.fixture(scope="module")
def audit_without_leak(tmp_path_factory):
    @cache
    def audit(name):
        folder = tmp_path_factory.mktemp("sound")
        exported(folder, *MECHANISMS[name], people(name.split()[0]))
        return fedmental.audit(folder / "run")

    return audit


@pytest.mark.parametrize(
    ("name", "leak", "change", "audit_finds"),
    [
        ("posts central", classes_from_the_data, {"label": "psychosis"}, "a label of their own"),
        ("posts central", unlabelled_are_not_counted, {"label": ""}, "no label"),
        ("surveys distributed", invalid_are_not_counted, {"careless": "yes"}, "no answers"),
        ("surveys synthetic", sites_are_in_the_ledger, {"site": "x"}, "a site of their own"),
    ],
)
def test_each_old_leak_shows_when_it_is_put_back(
    name, leak, change, audit_finds, audit_without_leak, tmp_path, monkeypatch
):
    config, options = MECHANISMS[name]
    rows = people(name.split()[0])
    audit = audit_without_leak(name)
    assert audit["export_differences"] == []
    assert audit["export_changes"] >= 3

    leak(monkeypatch)
    before = exported(tmp_path / "b", config, options, rows)
    assert exported(tmp_path / "c", config, options, changed(rows, TRAINEE, change)) != before
    found = fedmental.audit(tmp_path / "b" / "run")["export_differences"]
    assert audit_finds in [one["change"] for one in found]


@pytest.mark.parametrize("task", ["posts", "surveys"])
def test_one_person_changes_nothing_that_a_capped_site_tells(task, tmp_path_factory):
    policy = {"epsilon": 1, "honest_nodes": 3, "undeclared": "refuse", "labels": LABELS}
    if task == "surveys":
        policy["data"] = {"path": "data.csv", "schema": "schema.yaml"}
    options = {"privacy.trust": "distributed", "federation.rounds": 2}
    options |= {"features.encoder": None} if task == "posts" else {}

    def told(rows):
        root, folders = tmp_path_factory.mktemp("sites"), []
        for name in ("north", "south", "west"):
            own = rows if name == "north" else people(task, seed=1)
            folders.append(write_site(root / name, table(own), **policy))
            (root / name / "schema.yaml").write_text(SCHEMA)
        Sites(folders).run(f"{task}/dp", options, root / "run")
        files = all_but_weights(fedmental.export(root / "run", out=root / "export"))
        assert json.loads(files["export.json"])["guarantee"]
        return files, (root / "run" / "checkpoints" / "sites.json").read_text()

    rows = people(task)
    expected = told(rows)

    @settings(max_examples=5)
    @given(
        st.integers(0, 59), st.sampled_from(POSTS_CHANGES if task == "posts" else SURVEY_CHANGES)
    )
    @example(0, "visits")
    def check(person, change):
        assert told(changed(rows, person, change)) == expected

    check()


def test_a_drafted_schema_gives_no_guarantee_until_it_is_declared(tmp_path, caplog, capsys):
    rows = people("surveys")
    rows[0]["support"] = rows[1]["support"] = WORDS
    draft = fedmental.schema(write_csv(tmp_path / "data.csv", table(rows)), ["ill"])
    with caplog.at_level(logging.INFO, "fedmental"):
        run = trained(tmp_path, "surveys/dp", {}, rows, draft)
    assert caplog.text.index("not declared public") < caplog.text.index("Run folder")
    assert not has_guarantee(run, tmp_path / "before")
    assert fedmental.audit(run)["export_differences"] is None

    assert main(["declare", str(run)]) == 0
    assert f"2  {WORDS}  <- few people" in capsys.readouterr().out
    assert not has_guarantee(run, tmp_path / "only shown")
    assert main(["declare", "--confirm", str(run)]) == 0
    assert has_guarantee(run, tmp_path / "after")

    fedmental.declare(
        tmp_path / "data.csv", {"data.schema": tmp_path / "schema.yaml"}, confirm=True
    )
    assert (tmp_path / "schema.yaml").read_text() == draft + "public: true\n"


def test_a_default_model_cannot_be_replayed_from_its_data_and_seed(tmp_path):
    options = POSTS | {"data.path": write_csv(tmp_path / "a.csv", table(people("posts")))}
    for name in "ab":
        fedmental.run("posts/dp", options, out=tmp_path / name)
    first, second = (saved_weights(tmp_path / name)["weight"] for name in "ab")
    assert (first != second).all()


def test_labels_are_declared_by_an_option_or_a_known_corpus(tmp_path):
    rows, options = people("posts"), {"features.encoder": None}
    assert not has_guarantee(trained(tmp_path / "a", "posts/dp", options, rows), tmp_path / "x")
    assert '["control", "depression"]' in fedmental.declare(tmp_path / "a/data.csv")["action"]
    with pytest.raises(InputError, match=r"'depression', which --data\.labels lacks"):
        trained(tmp_path / "b", "posts/dp", options | {"data.labels": ["control", "x"]}, rows)
    levels = sorted(labels.CSSRS_LABELS)
    rows = [row | {"label": levels[at % 4]} for at, row in enumerate(rows)]
    assert has_guarantee(trained(tmp_path / "c", "posts/dp", options, rows), tmp_path / "y")


@pytest.mark.parametrize("name", ["posts-dp", "surveys-dp"])
def test_a_stored_run_on_synthetic_data_has_nothing_to_declare(name):
    run = read_run(ROOT / "tests/stored/format-2" / name)
    config = load_config(run.folder / "config.yaml")
    assert not facts_of(run, config).undeclared
    stored = json.loads((run.folder / "result.json").read_text()) | {"data": {"sources": ["one"]}}
    result = migrated_result(stored, run.folder / "config.yaml", schema_files(run.folder))
    record = run.record.model_validate(result | {"data": run.record.data})
    assert facts_of(replace(run, record=record), config).undeclared == (
        {"labels"} if name == "posts-dp" else set()
    )


def test_an_unlabelled_user_sends_zero_and_moves_nobody(tmp_path):
    def data_of(rows):
        options = POSTS | {"data.path": write_csv(tmp_path / "a.csv", table(rows))}
        return prepare(load_config("posts/dp", options | {"data.train_samples": 30}))

    rows = people("posts")
    whole = data_of(rows)
    first = int(whole.split.train[0].id[1:])
    blank = data_of(changed(rows, first, {"label": ""}))
    assert [one.id for one in blank.split.train] == [one.id for one in whole.split.train]
    assert blank.train.local_batches(0, 0) == []


def first_sum(monkeypatch, folder, config, options):
    sums, release = [], FedAvg.release

    def watched(self, summed, number):
        sums.append(summed.total.copy())
        return release(self, summed, number)

    with monkeypatch.context() as patch:
        patch.setattr(FedAvg, "release", watched)
        result = fedmental.run(config, options | SECURE, out=folder)
    return sums[0], result["privacy"]


@pytest.mark.parametrize("task", ["posts", "surveys"])
@pytest.mark.parametrize("same", [True, False])
def test_an_id_in_four_waves_has_one_clip_norm_if_it_is_one_person(
    task, same, tmp_path, monkeypatch
):
    (tmp_path / "schema.yaml").write_text(SCHEMA)
    options = POSTS if task == "posts" else {"data.schema": tmp_path / "schema.yaml"}
    sums = []
    for world, change in enumerate([{}, {"label": ""} if task == "posts" else {"ill": ""}]):
        waves = [people(task, seed=n) for n in range(4)]
        for wave in waves:
            wave[TRAINEE] = waves[0][TRAINEE] | change
        paths = [write_csv(tmp_path / str(world) / f"{n}.csv", table(waves[n])) for n in range(4)]
        given = options | {"data.path": paths, "data.same_people": same, "federation.rounds": 5}
        total, privacy = first_sum(monkeypatch, tmp_path / f"run{world}", f"{task}/dp", given)
        sums.append(total)
    moved = np.linalg.norm(sums[0] - sums[1])
    assert 0.3 < moved <= 1 + 1e-6 if same else moved > 1.2
    assert privacy["undeclared"] == []
    assert has_guarantee(tmp_path / "run0", tmp_path / "export")
    if same:
        assert fedmental.audit(tmp_path / "run0")["sensitivity_ratio"] <= 1


def test_a_folder_of_surveys_is_audited(tmp_path):
    (tmp_path / "schema.yaml").write_text(SCHEMA)
    for n in range(2):
        write_csv(tmp_path / "waves" / f"wave{n}.csv", table(people("surveys", seed=n)))
    options = {"data.path": tmp_path / "waves", "data.schema": tmp_path / "schema.yaml"}
    fedmental.run("surveys/dp", options | {"data.same_people": False}, out=tmp_path / "run")
    audit = fedmental.audit(tmp_path / "run")
    assert audit["sensitivity_ratio"] <= 1
    assert audit["export_differences"] == []


def test_every_document_says_when_the_unit_is_a_row(tmp_path):
    options = POSTS | {"data.row_per_user": True}
    run = trained(tmp_path, "posts/dp", options, people("posts"))
    export = fedmental.export(run, out=tmp_path / "export")
    assert json.loads((export / "ledger.json").read_text())["privacy"]["unit"] == "row"
    for text in ((export / "model-card.md").read_text(), fedmental.statement("posts/dp", options)):
        assert "The unit is one row" in text
        assert "about 30% of everybody" in text
    assert "protects one row" in fedmental.report(run).read_text()


def test_wandb_gets_nothing_that_follows_from_a_training_label(tmp_path, monkeypatch):
    logged = []

    class Run:
        def __init__(self):
            self.summary = {}
            logged.append(self.summary)

        def log(self, row, step, commit):
            pass

    real = tracking.Tracker
    monkeypatch.setattr(tracking, "Tracker", lambda _, *rest: real(Run(), *rest))
    rows = [row | {"label": "control"} for row in people("posts", 100)]
    train = [at for at in range(100) if draw(0, "side", f"P{at}") < 0.7]
    for at in [*train[1 : len(train) // 2 + 1], *sorted({*range(100)} - {*train})[:8]]:
        rows[at]["label"] = "depression"
    constants = []
    for label in LABELS[:2]:
        options = POSTS | {"data.labels": LABELS[:2]}
        run = trained(
            tmp_path / label, "posts/dp", options, changed(rows, train[0], {"label": label})
        )
        constants.append(json.loads((run / "result.json").read_text())["constant"])
    assert constants[0] != constants[1]
    first, second = ({k: v for k, v in one.items() if k.startswith("constant")} for one in logged)
    assert first == second
    assert "constant/accuracy" in first


def test_a_private_cross_validation_states_its_total(tmp_path):
    (tmp_path / "study.yaml").write_text("seeds: [0]\nconfigs: [surveys/dp]\n")
    options = {"data.folds": 3, "data.synthetic_users": 60, "data.schema": "synthetic-office"}
    swept = fedmental.sweep(tmp_path / "study.yaml", options, out=tmp_path / "sweep")

    ledger = json.loads(next(tmp_path.rglob("result.json")).read_text())["privacy"]
    # Two folds train on a person, and Gaussian releases add up as 1 / multiplier squared.
    mu = math.sqrt(
        2 * sum(one["count"] / one["noise_multiplier"] ** 2 for one in ledger["releases"])
    )
    total = swept["total_spent"]["epsilon"]
    delta = norm.cdf(-total / mu + mu / 2) - math.exp(total) * norm.cdf(-total / mu - mu / 2)
    assert delta == pytest.approx(1e-5, rel=0.01)
    assert f"total epsilon of up to {total:.3g}" in swept["report"].read_text()


@pytest.mark.parametrize("with_ids", [True, False])
@pytest.mark.parametrize("column", ["support", "worries", "branch", "ill"])
def test_a_draft_never_quotes_what_one_person_wrote_twice(column, with_ids, tmp_path):
    chance = random.Random(0)
    rows = people("surveys")
    for at, row in enumerate(rows):
        row["worries"] = ", ".join(chance.sample(["money", "noise", "work"], chance.randint(1, 2)))
        row["branch"] = chance.choice(["alcohol", "pills"]) if at < 14 else ""
        row["Timestamp"] = f"2031-01-01 10:{at:02d}"
    rows[0][column] = f"money, {WORDS}" if column == "worries" else WORDS
    rows.append(rows[0] | {"Timestamp": "2031-01-02 11:00"} | ({"sad": ""} if with_ids else {}))
    for row in rows if not with_ids else ():
        del row["id"]
    draft = fedmental.schema(write_csv(tmp_path / "a.csv", table(rows)), ["ill"])
    assert "aunt" not in draft
    assert "pills" in draft
    (tmp_path / "schema.yaml").write_text(draft)
    assert (
        fedmental.inspect(tmp_path / "a.csv", schema=str(tmp_path / "schema.yaml"))["samples"] == 61
    )
