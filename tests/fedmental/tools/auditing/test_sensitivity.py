"""One person changes in the file. No private run may move further than its ledger assumes."""

import json
import logging
import os
import random
import tempfile
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmental.config.files import shipped_configs
from fedmental.config.parsing import load_config
from fedmental.data.surveys import partition as respondents
from fedmental.data.surveys.schema import load_schema
from fedmental.errors import InputError
from fedmental.features import posts as examples
from fedmental.privacy.own_answers import possible_answers
from fedmental.tools.auditing import neighbour_files
from fedmental.tools.auditing.neighbour_files import Change
from fedmental.tools.auditing.replay import PlannedTask
from fedmental.tools.auditing.sensitivity import neighbours_of, sensitivity_ratio
from fedmental.training.federated.cohort import sum_updates
from strategies import clipping
from tests.made_up_surveys import made_up_survey, write_survey
from tests.outside import Perceptron
from tests.support import encoder_options, made_up_posts, write_csv

SHIPPED = {name: load_config(name) for name in shipped_configs()}
PRIVATE_POSTS = [name for name, c in SHIPPED.items() if c.task == "posts" and c.privacy.epsilon]
SURVEYS = [name for name, config in SHIPPED.items() if config.task == "surveys"]

KEYED = {"data.partition": "keyed", "data.duplicates": "keep"}
DROPOUT = {"model": {"class_path": "tests.outside.Perceptron", "init_args": {}}}
ROUNDING = 1e-5


class Gossiping(Perceptron):
    """Leaves each user's input in a global, where the next user's training finds it."""

    def training_step(self, batch, batch_idx):
        inputs, labels = batch
        heard = GOSSIP.get("last", 0.0)
        loss = super().training_step((inputs + heard, labels), batch_idx)
        GOSSIP["last"] = inputs.detach()
        return loss


GOSSIP = {}


@pytest.fixture(scope="module")
def posts(tmp_path_factory):
    return str(write_csv(tmp_path_factory.mktemp("posts") / "posts.csv", made_up_posts(24)))


@pytest.fixture
def posts_config(posts, tiny_encoder):
    def make(name, options=None):
        small = {"data.path": posts, "data.partition": "keyed", "federation.rounds": 2}
        if SHIPPED[name].features.kind == "tokens":
            small |= encoder_options(tiny_encoder, max_chunks=1) | {"federation.local_epochs": 1}
        elif SHIPPED[name].features.kind == "markers":
            small["features.encoder"] = None
        else:
            small |= {"features.buckets": 32, "trainer.epochs": 2}
        return load_config(name, small | (options or {}))

    return make


def survey_config(name="surveys/ft-transformer", options=None):
    small = {"privacy.epsilon": 1, "data.synthetic_users": 60}
    if SHIPPED[name].data.test_sets:  # They name real surveys.
        small["data.test_sets"] = {}
    return load_config(name, small | KEYED | (options or {}))


def office_without_ids(folder):
    schema = folder / "office.yaml"
    content = load_schema("synthetic-office").model_dump(exclude={"id"}, exclude_defaults=True)
    schema.write_text(json.dumps(content | {"format": 1}))
    rows = made_up_survey("synthetic-office", 60)
    for row in rows:
        del row["id"]
        row["overtime"] = 0  # So that some rows are alike.
    return {"data.schema": str(schema), "data.path": str(write_survey(folder / "a.csv", rows))}


def check_any_change_of_a_user(config):
    with neighbours_of(config) as neighbours:
        users = neighbours.users
        texts = st.lists(st.text(min_size=1).filter(str.strip), min_size=1, max_size=3).map(tuple)
        levels = st.sampled_from(sorted({user.level for user in users.values()}))
        people = st.sampled_from(list(users))
        ratios = []

        @settings(max_examples=5)
        @given(
            st.builds(
                Change,
                people,
                texts | st.none(),
                st.fixed_dictionaries({}, optional={"label": levels}),
            )
        )
        def holds(change):
            ratios.append(neighbours.ratio(change))
            assert ratios[-1] <= 1 + ROUNDING

        holds()
    assert max(ratios) > 0


def check_any_change_of_a_respondent(config):
    def changes_in(number, survey):
        people = st.sampled_from([(number, one.id) for one in survey.respondents])
        questions = survey.schema.questions.values()
        new = st.tuples(*(st.sampled_from([*possible_answers(one), None]) for one in questions))
        copied = st.sampled_from([one.answers for one in survey.respondents])
        return st.builds(Change, people, new.filter(any) | copied)

    with neighbours_of(config) as neighbours:
        surveys = enumerate(neighbours.records.surveys)
        ratios = []

        @settings(max_examples=6)
        @given(st.one_of([changes_in(number, survey) for number, survey in surveys]))
        def holds(change):
            ratios.append(neighbours.ratio(change))
            assert ratios[-1] <= 1 + ROUNDING

        holds()
    assert max(ratios) > 0.5


def test_the_shipped_configs_are_found():
    assert {"posts/dp", "posts/dp-sgd", "posts/encoder-dp", "paper/dp"} <= set(PRIVATE_POSTS)
    assert {"surveys/split", "surveys/few-shot", "paper/llama-fedavg"} <= set(SURVEYS)


@pytest.mark.parametrize("name", PRIVATE_POSTS)
def test_no_user_moves_a_shipped_private_config_past_its_bound(posts_config, name):
    check_any_change_of_a_user(posts_config(name))


@pytest.mark.parametrize("trust", ["central", "local", "distributed"])
@pytest.mark.parametrize("name", ["posts/dp", "posts/dp-fedavg"])
def test_no_user_moves_a_capped_run_past_its_bound(posts_config, name, trust):
    caps = {"data.train_samples": 10, "data.test_samples": 3}
    check_any_change_of_a_user(posts_config(name, caps | {"privacy.trust": trust}))


@pytest.mark.parametrize("name", SURVEYS)
def test_no_respondent_moves_another_in_a_shipped_config(name):
    check_any_change_of_a_respondent(survey_config(name))


@pytest.mark.parametrize(
    "options",
    [
        {"privacy.trust": "local"},
        {"privacy.trust": "distributed", "data.train_samples": 40},
        {"privacy.mechanism": "synthetic", "data.train_samples": 40},
    ],
)
def test_no_respondent_moves_the_private_learner_past_its_bound(options):
    check_any_change_of_a_respondent(survey_config("surveys/dp", options))


@pytest.fixture
def repeated_people(tmp_path):
    """Each has one to three rows, and some leave an outcome blank."""
    rows = made_up_survey("synthetic-office", 90)
    outcome = next(iter(load_schema("synthetic-office").outcomes))
    for number, row in enumerate(rows):
        row["id"] = f"person{number % 50 if number < 80 else number % 10}"
        if number % 7 == 0:
            row[load_schema("synthetic-office").field_of(outcome)] = ""
    path = write_survey(tmp_path / "rows.csv", rows)
    return {"data.schema": "synthetic-office", "data.path": str(path), "data.train_samples": 50}


@pytest.mark.parametrize("mechanism", ["dp-sgd", "synthetic"])
def test_a_person_is_one_unit_with_all_their_rows_and_outcomes(repeated_people, mechanism):
    config = survey_config("surveys/dp", repeated_people | {"privacy.mechanism": mechanism})
    assert 0.9 < sensitivity_ratio(config) <= 1


def test_it_shows_when_each_row_is_taken_for_a_person(repeated_people, monkeypatch):
    def by_row(samples):
        answered = [sample for sample in samples if sample.output is not None]
        names = [one.respondent.person for one in answered]
        return {
            name + "'" * names[:at].count(name): [answered[at]] for at, name in enumerate(names)
        }

    monkeypatch.setattr(respondents, "by_person", by_row)
    assert sensitivity_ratio(survey_config("surveys/dp", repeated_people)) > 1


def test_no_respondent_moves_another_without_ids(tmp_path):
    options = office_without_ids(tmp_path) | {"data.train_samples": 10}
    check_any_change_of_a_respondent(survey_config(options=options))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("posts/dp", {"privacy.noise": "secure"}),
        ("posts/dp", {"data.path": None, "data.synthetic_users": 30}),
        ("posts/dp-fedavg", DROPOUT | {"privacy.noise": "secure", "privacy.clip_norm": 0.01}),
        ("posts/dp-sgd", DROPOUT | {"privacy.clip_norm": 0.01}),
    ],
)
def test_the_audits_own_changes_reach_the_bound_and_do_not_pass_it(posts_config, name, options):
    assert 0.9 < sensitivity_ratio(posts_config(name, options)) <= 1


def test_the_ratio_is_the_longest_update_over_the_clip_norm(posts_config):
    """Nothing reaches these clip norms. Without noise in between, the updates are the same."""
    one_round = {"federation.rounds": 1}
    ratios = [
        sensitivity_ratio(posts_config("posts/dp-fedavg", one_round | {"privacy.clip_norm": norm}))
        for norm in (2.0, 8.0)
    ]
    assert 0 < ratios[0] < 1
    assert ratios[1] == pytest.approx(ratios[0] / 4, abs=1e-4)


def test_a_long_run_is_measured_in_its_first_rounds_and_its_last(posts_config, monkeypatch):
    rounds = set()

    def noting(weights, asked, **more):
        rounds.add(asked.round_number)
        return sum_updates(weights, asked, **more)

    monkeypatch.setattr("fedmental.tools.auditing.neighbour_releases.sum_updates", noting)
    assert 0 < sensitivity_ratio(posts_config("posts/dp-paper", {"federation.rounds": 100})) <= 1
    assert rounds == {1, 2, 100}


def test_there_is_no_ratio_without_an_epsilon():
    assert sensitivity_ratio(load_config("posts/fedavg")) is None


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", ["posts/dp", "posts/dp-fedavg"])
def test_the_stratified_partition_is_found(posts_config, name, seed):
    assert sensitivity_ratio(posts_config(name, {"data.partition": "stratified", "seed": seed})) > 1


def test_more_users_may_be_moved_than_a_cohort_holds(posts_config):
    options = {"data.partition": "stratified", "data.path": None, "data.synthetic_users": 200}
    assert sensitivity_ratio(posts_config("posts/dp", options)) > 2


@pytest.mark.parametrize("seed", range(3))
def test_respondents_dealt_by_rank_are_found(seed):
    assert (
        sensitivity_ratio(survey_config(options={"data.partition": "stratified", "seed": seed})) > 1
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("ids", [True, False])
def test_dropping_duplicates_is_found(tmp_path, ids, seed):
    options = {"seed": seed} | ({} if ids else office_without_ids(tmp_path))
    assert sensitivity_ratio(survey_config(options=options)) == 1
    assert sensitivity_ratio(survey_config(options=options | {"data.duplicates": "drop"})) > 1


@pytest.mark.parametrize(
    ("name", "options"),
    [("posts/dp-fedavg", DROPOUT), ("posts/dp-sgd", DROPOUT), ("posts/encoder-dp", {})],
)
def test_seeding_by_position_is_found(posts_config, monkeypatch, name, options):
    monkeypatch.setattr(examples.Examples, "seed_key", lambda self, user: user)
    assert sensitivity_ratio(posts_config(name, options)) > 1


@pytest.mark.parametrize("name", ["posts/dp-fedavg", "posts/dp-sgd"])
def test_state_in_a_global_is_found(posts_config, name):
    model = {"class_path": f"{__name__}.Gossiping", "init_args": {}}
    assert sensitivity_ratio(posts_config(name, {"model": model})) > 1


def test_features_that_are_fitted_on_users_are_found(posts_config, monkeypatch):
    featurise = examples.featurise

    def centred(users, config):
        rows = featurise(users, config)
        return replace(rows, vectors=rows.vectors - rows.vectors.mean(dim=0))

    monkeypatch.setattr(examples, "featurise", centred)
    assert sensitivity_ratio(posts_config("posts/dp")) > 1


@pytest.mark.parametrize(
    "trust", ["central", "local", pytest.param("distributed", marks=pytest.mark.slow)]
)
def test_a_loose_clip_is_measured(posts_config, monkeypatch, tmp_path, trust):
    def loose_scales(lengths, norm):
        return clipping.clip_scales(lengths, 3 * norm)

    monkeypatch.setattr("fedmental.training.federated.running_sum.clip_scales", loose_scales)
    options = {"privacy.trust": trust, "privacy.clip_norm": 0.01}
    options["data.path"] = write_csv(tmp_path / "posts.csv", made_up_posts(12))
    for path in ({}, {"federation.client_loop": "trainer"}):
        ratio = sensitivity_ratio(posts_config("posts/dp-fedavg", options | path))
        assert ratio == pytest.approx(3, abs=0.01)


def without_silent_users(thing, **changes):
    return thing if "users" in changes else replace(thing, **changes)


@pytest.mark.parametrize(("counted", "ratio"), [(False, 2), (True, 1)])
def test_a_change_that_moves_the_number_of_training_users_is_found(
    posts_config, monkeypatch, counted, ratio
):
    options = {"data.remove_disclosures": True}
    if not counted:
        monkeypatch.setattr("fedmental.data.posts.partition.replace", without_silent_users)
    with neighbours_of(posts_config("posts/dp", options)) as neighbours:
        first = next(iter(neighbours.users))
        change = Change(first, ("I was diagnosed with depression",))
        assert neighbours.ratio(change) == pytest.approx(ratio)


def rows_without_ids(folder):
    generator = random.Random(0)
    rows = [["Title", "Body", "label"], ["", "", "control"]]
    for _, text, label in made_up_posts(20)[1:]:
        rows.append(["['a title'", text + "\nmore" * generator.randrange(3), label])
    path = write_csv(folder / "rows.tsv", rows, delimiter="\t")
    return {"data.path": str(path), "data.row_per_user": True, "data.text_column": rows[0][:2]}


def two_formats(folder):
    header, *rows = made_up_posts(20)
    lines = [json.dumps(dict(zip(header, row, strict=True))) for row in rows]
    (folder / "z.jsonl").write_text("\n".join(lines))
    same_ids = write_csv(folder / "a.csv", made_up_posts(20, ("no", "yes")))
    return {"data.path": [str(folder / "z.jsonl"), str(same_ids)], "data.same_people": False}


def umd_folder(folder):
    _, *rows = made_up_posts(40, "abcd")
    labels = [["user_id", "raw_label"], *([user, label] for user, _, label in rows[::2])]
    header = ["post_id", "user_id", "timestamp", "subreddit", "post_title", "post_body"]
    posts = [[at, user, at, "made_up", "", text] for at, (user, text, _) in enumerate(rows)]
    write_csv(folder / "crowd_train.csv", labels)
    write_csv(folder / "shared_task_posts.csv", [header, *posts])
    return {"data.path": str(folder), "data.exclude_labels": "b"}


@pytest.mark.parametrize("layout", [rows_without_ids, two_formats, umd_folder])
def test_any_layout_is_copied_with_its_own_partition(posts_config, tmp_path, layout):
    options = layout(tmp_path)
    assert 0.9 < sensitivity_ratio(posts_config("posts/dp", options)) <= 1
    stratified = options | {"data.partition": "stratified"}
    assert sensitivity_ratio(posts_config("posts/dp", stratified)) > 1


def test_a_copy_that_is_split_differently_is_refused(posts_config, monkeypatch):
    write = neighbour_files._write
    monkeypatch.setattr(neighbour_files, "_write", lambda path, rows: write(path, list(rows)[:-1]))
    with pytest.raises(InputError, match="an unchanged copy is split differently"):
        sensitivity_ratio(posts_config("posts/dp"))


def test_measuring_nothing_is_an_error_and_not_a_ratio_of_zero(posts_config):
    model = {"class_path": "tests.outside.Fragile", "init_args": {}}
    with pytest.raises(InputError, match="not measured"):
        sensitivity_ratio(posts_config("posts/dp-fedavg", {"model": model, "federation.rounds": 1}))


def test_nothing_is_left_behind_or_logged(
    posts_config, tiny_encoder, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("FEDMENTAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    config = posts_config("posts/dp", encoder_options(tiny_encoder))
    PlannedTask(config)
    before = sorted(tmp_path.rglob("*"))
    assert any(path.parent.name == "sentences" for path in before)
    caplog.clear()
    with caplog.at_level(logging.DEBUG):
        assert 0 < sensitivity_ratio(config) <= 1
    assert not caplog.records
    assert sorted(tmp_path.rglob("*")) == before
    assert os.environ["FEDMENTAL_CACHE"] == str(tmp_path / "cache")
