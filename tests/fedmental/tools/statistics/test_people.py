"""Tables and regressions count people, use all their rows, and give no small group away."""

import itertools
import json
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import yaml
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import expit

import fedmental
from fedmental import InputError
from fedmental.tools.analysing import _config
from fedmental.tools.deployment.coordinator import tables
from fedmental.tools.statistics.reading import read_everybody
from fedmental.tools.statistics.request import Request
from strategies.logistic_rules import Samples

QUESTIONS = {
    "visit": {"answers": ["baseline", "middle", "follow-up"]},
    "gender": {"answers": ["agender", "female", "male"]},
    "ill": {"answers": "yes_no"},
    "mood": {"answers": ["1", "2", "3"]},
    "sleep": {"number": [0, 12]},
    "score": {"number": [0, 27]},
}
SEEDED = {"privacy.epsilon": 1, "privacy.noise": "seeded"}
SAME = {"data.same_people": True}


def panel(people=200, joiners=40, seed=0):
    """A long file. Everybody comes twice, but for those who join at the follow-up."""
    generator = np.random.default_rng(seed)
    ids = np.r_[np.arange(people), np.arange(people + joiners)]
    is_later, own = np.arange(len(ids)) >= people, generator.normal(size=people + joiners)[ids]
    risk = expit(own + 0.5 - 2 * is_later + 3 * (ids >= people))
    return pd.DataFrame(
        {
            "id": ids,
            "visit": np.where(is_later, "follow-up", "baseline"),
            "gender": np.where(ids % 2, "female", "male"),
            "ill": np.where(generator.random(len(ids)) < risk, "yes", "no"),
            "mood": generator.integers(1, 4, len(ids)),
            "sleep": generator.uniform(4, 10, len(ids)).round(2),
            "score": (12 + 3 * own + generator.normal(size=len(ids))).clip(0, 27).round(1),
        }
    )


def wide(people=200):
    return panel(people, 0)[:people].drop(columns="visit")


class Study:
    def __init__(self, folder):
        self._folders = (folder / str(number) for number in itertools.count())

    def files(self, frames, public=True):
        self.folder = next(self._folders)
        self.folder.mkdir()
        paths, schemas = [], []
        for number, frame in enumerate(frames if isinstance(frames, list) else [frames]):
            questions = {name: {"wording": name, **QUESTIONS[name]} for name in frame.columns[1:]}
            schema = {"name": f"file{number}", "public": public, "id": "id", "outcomes": {}}
            paths.append(str(self.folder / f"file{number}.csv"))
            schemas.append(str(self.folder / f"file{number}.yaml"))
            frame.to_csv(paths[-1], index=False)
            (self.folder / f"file{number}.yaml").write_text(
                yaml.safe_dump(schema | {"questions": questions}, sort_keys=False)
            )
        return paths, {"data.schema": schemas}

    def run(self, command, frames, options=(), public=True, **named):
        paths, schemas = self.files(frames, public)
        return command(paths, schemas | dict(options), out=self.folder / "out", **named)

    def table(self, frames, by=None, options=()):
        rows = self.run(fedmental.describe, frames, options, by=by)["rows"]
        return pd.DataFrame(rows).set_index(["question", "answer", "group"]).sort_index()

    def terms(self, frames, outcome, predictors, options=()):
        found = self.run(fedmental.regress, frames, options, outcome=outcome, predictors=predictors)
        self.notes = " ".join(found["notes"])
        return pd.DataFrame(found["rows"]).set_index("term")[["estimate", "low", "high"]]


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr("fedmental.tools.statistics.output._share_plot", no_plot)
    monkeypatch.setattr("fedmental.tools.statistics.output._coefficient_plot", no_plot)
    return Study(tmp_path)


def no_plot(rows):
    return Figure(), ""


def test_each_visit_has_everybody_who_came_and_a_person_counts_once_overall(study):
    rows = panel(joiners=100)
    table = study.table(rows, "visit")
    rows["case"] = rows.ill == "yes"
    for visit, own in rows.groupby("visit"):
        found = table.loc["ill", "yes", visit]
        assert (found.share, found.people) == pytest.approx((own.case.mean(), len(own)))
    each = rows.groupby("id")[["case", "mood", "score"]].mean()
    for name in ("mood", "score"):
        interval = stats.ttest_1samp(each[name], 0).confidence_interval()
        expected = [each[name].mean(), *interval, 300]
        assert table.loc[name, "(mean)", "all"].tolist() == pytest.approx(expected)
    share, low, high, people = table.loc["ill", "yes", "all"]
    assert (share, people) == pytest.approx((each.case.mean(), 300))
    assert high - low == pytest.approx(2 * 1.96 * each.case.sem(), rel=0.02)
    plain = study.table(rows.drop(columns="case"))
    np.testing.assert_allclose(plain, table.loc[plain.index], atol=1e-9)


@pytest.mark.parametrize("outcome", ["ill", "score"])
def test_a_long_files_regression_matches_statsmodels_clustered_by_person(study, outcome):
    rows = panel()
    found = study.terms(rows, outcome, ["visit=baseline", "sleep"]).dropna()
    rows["ill"] = (rows.ill == "yes") * 1
    fit = (smf.logit if outcome == "ill" else smf.ols)(f"{outcome} ~ visit + sleep", rows).fit(
        cov_type="cluster", cov_kwds={"groups": rows.id, "use_correction": False}
    )
    np.testing.assert_allclose(found.estimate, fit.params, atol=1e-6)
    ratios = (found.high - found.low) / (2 * 1.96 * fit.bse.to_numpy())
    assert 1 < ratios.min() <= ratios.max() < 1.04
    assert "the 240 people" in study.notes


@pytest.mark.parametrize("options", [{}, SEEDED | {"privacy.epsilon": 20}])
@pytest.mark.parametrize(("rows", "by"), [(wide(), "gender"), (panel(), "visit")])
def test_repeating_every_row_changes_nothing(study, rows, by, options):
    thrice = pd.concat([rows] * 3)
    for found in (
        lambda own: study.table(own, by, options),
        lambda own: study.terms(own, "ill", ["mood", "sleep"], options),
    ):
        np.testing.assert_allclose(
            found(thrice).astype(float), found(rows).astype(float), atol=1e-6
        )


def test_one_person_with_many_rows_does_not_decide_a_coefficient(study):
    rows = wide()
    many = pd.concat([rows[:1]] * 300).assign(score=np.linspace(26, 27, 300))
    found = study.terms(pd.concat([rows, many]), "score", ["gender"]).estimate
    assert abs(found["gender: male"]) < 3  # It would be 11 by rows.


def test_a_persons_files_are_joined(study):
    rows = wide()
    files = [rows[["id", "gender", "sleep"]], rows[["id", "ill"]][::-1]]
    whole = rows[["id", "gender", "sleep", "ill"]]
    np.testing.assert_allclose(study.table(files, "gender", SAME), study.table(whole, "gender"))
    joined = study.terms(files, "ill", ["gender", "sleep"], SAME)
    np.testing.assert_allclose(joined, study.terms(whole, "ill", ["gender", "sleep"]))
    by_file = study.table(files, "site", SAME).share
    assert [by_file["ill", "(missing)", one] for one in ("all", "file0", "file1")] == [0, 1, 0]


def test_two_long_files_are_joined_by_their_visit(study):
    rows = panel()
    files = [rows[["id", "visit", "sleep"]], rows[["id", "visit", "ill"]]]
    joined = study.terms(files, "ill", ["visit", "sleep"], SAME)
    np.testing.assert_allclose(joined, study.terms(rows, "ill", ["visit", "sleep"]))


def test_waves_and_copies_are_never_counted_twice(study):
    waves = [own.drop(columns="visit") for _, own in panel(joiners=0).groupby("visit")]
    with pytest.raises(InputError, match="same_people"):
        study.table(waves)
    waves[1]["id"] = waves[1].id.map("{:04d}".format)
    assert set(study.table(waves, None, SAME).people) == {200}
    study.terms(waves, "ill", ["sleep"], SAME)
    assert "the 200 people" in study.notes


def test_what_was_left_out_is_in_the_output(study):
    rows = wide()
    rows.loc[:2, "sleep"] = None
    rows = pd.concat([rows, pd.DataFrame({"id": [900, 901]})]).convert_dtypes()
    study.terms(rows, "ill", ["sleep"])
    page = (study.folder / "out/report.html").read_text()
    assert "197 people" in page
    assert "It leaves out 3." in page
    assert "Left out: 2 rows of file0 with no answers." in page


def test_a_private_table_has_everybody_at_each_visit(study):
    rows = panel(1000, 1000)[["id", "visit", "ill"]]
    found = study.table(rows, "visit", SEEDED | {"privacy.epsilon": 4})
    for visit, own in [*rows.groupby("visit"), ("all", rows)]:
        each = (own.ill == "yes").groupby(own.id).mean()
        assert found.share["ill", "yes", visit] == pytest.approx(each.mean(), abs=0.015)
        assert found.people["ill", "yes", visit] == pytest.approx(len(each), abs=25)


@pytest.mark.parametrize(
    "request_",
    [
        Request("describe"),
        Request("describe", by="visit"),
        Request("describe", by="sleep"),
        Request("describe", by="site"),
        Request("regress", outcome="ill", predictors=["visit", "sleep"]),
        Request("regress", outcome="score", predictors=["gender", "mood"]),
    ],
)
def test_all_of_a_persons_rows_move_the_sum_by_at_most_one(study, request_):
    """Before any clipping, and whatever the others answered."""
    generator = np.random.default_rng(0)
    rows = panel(60, 0).assign(id=np.minimum(generator.geometric(0.1, 120), 20))
    rows["visit"] = generator.choice(QUESTIONS["visit"]["answers"], 120)
    rows["score"], rows["sleep"] = generator.choice([0, 27], 120), generator.choice([0, 12], 120)
    rows.loc[::7, "sleep"] = None

    def total(own):
        paths, schemas = study.files([own[::2], own[1::2].drop(columns=["gender", "sleep"])])
        options = [f"--{key}={json.dumps(value)}" for key, value in (schemas | SAME).items()]
        read = read_everybody(_config(paths, [*options, "--privacy.epsilon=1"]), request_)
        analysis = read.request.analysis(read.layout, is_private=True)
        inputs, labels, owners = read.people.samples_of(range(len(read.people)))
        left, right = (analysis.client_rule(1).build()).factors(
            [], analysis.broadcast(1), Samples(inputs.numpy(), labels, np.array(owners))
        )
        return left.T @ right

    whole, moves = total(rows), []
    for person in (1, 2, 9, 20):
        blanked = rows.astype(object)
        blanked.loc[rows.id == person, rows.columns[1:]] = None
        moves.append(np.linalg.norm(whole - total(blanked)))
    assert 0.1 < max(moves) <= 1 + 1e-9


def test_the_audit_passes_a_long_file(study):
    study.table(panel(), "visit", SEEDED)
    found = fedmental.audit(study.folder / "out")
    assert 0.1 < found["sensitivity_ratio"] <= 1
    assert found["export_differences"] == []


def with_a_group_of_one():
    rows = wide(301)
    rows.loc[0, ["gender", "ill", "score"]] = "agender", "yes", 26
    return rows


def left_over(table, question, answer):
    """Return how many people the total less the shown groups stands for."""
    people = table.people[question, answer].dropna()
    return people["all"] - people.drop("all").sum()


def test_a_withheld_group_does_not_follow_by_subtraction(study):
    table = study.table(with_a_group_of_one(), "gender")
    assert len(set(table.index.get_level_values("group"))) == 2
    for key in (("ill", "yes"), ("ill", "(missing)"), ("score", "(mean)")):
        assert left_over(table, *key) == 151
    assert np.isnan(table.share["gender", "agender", "all"])


def test_nor_does_a_question_that_few_of_a_large_group_answered(study):
    rows = wide(300).assign(gender=["agender", "female", "male"] * 100)
    rows.loc[(rows.gender == "male") & (rows.id > 2), "score"] = None
    rows.loc[rows.gender == "male", "sleep"] = None
    table = study.table(rows, "gender")
    assert left_over(table, "score", "(mean)") == 101
    assert table.loc["score", :, "male"].isna().all(axis=None)
    # Nothing else is withheld, also where nobody in a group answered.
    assert left_over(table, "ill", "yes") == left_over(table, "sleep", "(mean)") == 0
    assert table.share["sleep", "(missing)", "male"] == 1


def test_two_small_groups_of_the_same_people_do_not_hide_each_other(study):
    rows = wide(112).assign(visit=["middle"] * 12 + ["baseline"] * 100)
    rows = pd.concat([rows, rows[:12].assign(visit="follow-up")])
    assert set(study.table(rows, "visit").index.get_level_values("group")) == {"baseline"}


@pytest.mark.parametrize("person", [0, 999], ids=["came before", "came only then"])
def test_nothing_written_depends_on_the_one_person_at_a_visit(study, person):
    written = []
    for answers in ({"ill": "yes", "score": 27}, {"ill": "no", "score": 3}):
        third = panel()[:1].assign(id=person, visit="middle", **answers)
        table = study.table(pd.concat([panel(100, 1), third]), "visit")
        written.append((study.folder / "out/analysis.json").read_text())
    assert written[0] == written[1]
    assert set(table.index.get_level_values("group")) == {"baseline", "follow-up"}
    assert "`all` is withheld" in written[0]


@pytest.mark.parametrize("rare", [1, 3], ids=["an answer of its own", "a shown group's answer"])
def test_a_matching_column_does_not_tell_a_withheld_groups_size(study, rare):
    rows = with_a_group_of_one()
    rows["mood"] = rows.gender.map({"agender": rare, "female": 2, "male": 3})
    assert study.table(rows, "gender").loc["mood", :, "all"].isna().all(axis=None)
    assert study.table(rows, "ill").loc["mood", :, "all"].notna().all(axis=None)


def test_answers_drafted_from_a_withheld_site_are_written_nowhere(study, tmp_path):
    rows = wide(203).assign(pet=["cat", "dog"] * 100 + ["newt"] * 3)
    parts = [rows[:100], rows[100:200], rows[200:].assign(drink=["mead", "mead", "kvass"])]
    for name, part in zip("abc", parts, strict=True):
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    fedmental.describe(sorted(tmp_path.glob("*.csv")), by="site", out=tmp_path / "out")
    written = "".join(one.read_text() for one in (tmp_path / "out").rglob("*.*"))
    assert ",dog," in written
    assert not [word for word in ("newt", "mead", "kvass") if word in written]


def test_drafting_says_each_thing_once_in_words_that_work(study, tmp_path, caplog):
    rows = pd.concat([panel(), pd.DataFrame({"id": ["Total"], "score": [panel().score.sum()]})])
    rows.to_csv(tmp_path / "a.csv", index=False)
    fedmental.describe(tmp_path / "a.csv", by="sleep", out=tmp_path / "out")
    assert caplog.text.count("rows of totals") == 1
    assert caplog.text.count("`fedmental schema PATH` with --id") == 1


def test_the_one_who_missed_a_visit_cannot_be_singled_out(study):
    rows = panel(100, 1)
    rows.loc[len(rows) - 1, "score"] = 27
    table = study.table(rows, "visit").loc["score", "(mean)"]
    sums = table.share * table.people
    assert table.people.tolist() == [101, 100, 101]
    assert abs(2 * sums["all"] - sums["baseline"] - sums["follow-up"] - 27) > 5
    assert table.share["all"] == pytest.approx(rows.groupby("id").score.mean().mean(), abs=0.1)


@pytest.mark.parametrize("outcome", ["ill", "score"])
def test_a_regression_has_no_term_or_reference_for_a_group_of_one(study, outcome):
    rows = with_a_group_of_one()
    found = study.terms(rows, outcome, ["gender"]).estimate
    means = (rows.ill == "yes" if outcome == "ill" else rows.score).groupby(rows.gender).mean()
    female, male = (np.log(means[1:] / (1 - means[1:])) if outcome == "ill" else means[1:]).values
    assert found.tolist() == pytest.approx([female, np.nan, male - female], nan_ok=True, abs=1e-5)
    rows["sleep"] = (rows.id == 1) * 1
    assert np.isnan(study.terms(rows, outcome, ["sleep", "mood"]).estimate["sleep"])


@pytest.mark.parametrize(
    ("public", "options", "remedy"),
    [(False, {}, "public: true"), (True, {"data.duplicates": "drop"}, "duplicates keep")],
)
@pytest.mark.parametrize(
    ("command", "named"),
    [(fedmental.describe, {}), (fedmental.regress, {"outcome": "ill", "predictors": ["sleep"]})],
)
def test_what_no_epsilon_covers_stops_before_anything_is_spent(
    study, monkeypatch, command, named, public, options, remedy
):
    monkeypatch.setattr("fedmental.tools.analysing.run_analysis", None)
    with pytest.raises(InputError, match=remedy):
        study.run(command, wide(), options | {"privacy.epsilon": 1}, public, **named)
    assert not (study.folder / "out").exists()


def test_drafted_schemas_and_sites_read_from_the_data_stop_too(study):
    rows = wide()
    (path,), schemas = study.files(rows)
    with pytest.raises(InputError, match="public: true"):
        fedmental.describe(path, {"privacy.epsilon": 1}, out=study.folder / "out")
    rows.assign(clinic=["north", "south"] * 100).to_csv(path, index=False)
    options = schemas | {"privacy.epsilon": 1, "data.site_column": "clinic"}
    with pytest.raises(InputError, match=r"sites\.names"):
        fedmental.describe(path, options, by="clinic", out=study.folder / "out")


def test_noise_is_secret_and_one_person_changes_no_word_or_shape(study):
    told = []
    for rows in (wide(301), with_a_group_of_one(), wide(301)):
        options = {"privacy.epsilon": 1, "seed": 3}
        found = study.run(fedmental.describe, rows, options, by="gender")
        cells = [(row["question"], row["answer"], row["group"]) for row in found["rows"]]
        told.append((found.pop("rows"), cells, found))
    assert told[0][1:] == told[1][1:]
    assert told[0][0] != told[2][0]
    assert "can be right at most" in (study.folder / "out/report.html").read_text()


def test_a_seeded_table_promises_nothing(study):
    assert "simulated" in study.run(fedmental.describe, wide(), SEEDED)["warnings"][0]
    page = (study.folder / "out/report.html").read_text()
    assert "(simulated)" in page
    assert "epsilon" not in (study.folder / "out/table.csv").read_text()
    assert "can be right at most" not in page


def test_a_coordinator_stops_on_an_undeclared_list_before_any_round(study, monkeypatch):
    paths, schemas = study.files(wide(), public=False)
    config = _config(paths, [f"--data.schema={schemas['data.schema'][0]}", "--privacy.epsilon=1"])
    read = read_everybody(config, Request("describe"))
    sites = Mock(told={"file0": Mock(survey=read.facts.schemas[0], caveats=[])})
    monkeypatch.setattr(tables, "Consortium", lambda *_: sites)
    monkeypatch.setattr(tables, "facts_of_sites", lambda _: read.facts)
    monkeypatch.setattr(tables, "say_farewell", farewell := Mock())
    monkeypatch.setattr(tables, "run_analysis", None)
    with pytest.raises(InputError, match="public: true"):
        tables.analyse_on_grid(Request("describe"), config, None, "table", {})
    farewell.assert_called_once()
