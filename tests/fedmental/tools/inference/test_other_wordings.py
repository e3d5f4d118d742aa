"""Another questionnaire whose questions point the other way, or whose numbers have other units."""

import re
import zlib

import numpy as np
import pytest
import torch
import yaml
from sklearn.metrics import roc_auc_score

import fedmental
from benchmarks.transfer import against_the_sum
from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.features import sentiment, transfer
from fedmental.features.wording import unit_factor
from tests.support import write_csv

OFTEN = ["never", "rarely", "sometimes", "often", "always"]
OURS = [
    "I have someone to talk to",
    "I am able to pay my bills",
    "I feel included at work",
    "I eat regular meals",
]
SAME = [
    "There is somebody I can talk with",
    "I can afford my bills",
    "I feel part of the team at work",
    "I have meals at regular times",
]
OPPOSITE = [
    "I have no one to talk to",
    "I am unable to pay my bills",
    "I feel excluded at work",
    "I skip meals",
]
HOURS = "Hours of sleep per night"


def stand_ins(monkeypatch, shared=0.0):
    """Texts on one topic get one vector. With `shared`, all cosines lie higher, as E5's do."""

    def vector(text):
        topic = re.search("talk|bills|work|meals|sleep|$", text)[0] or text
        drawn = np.random.default_rng(zlib.crc32(topic.encode())).normal(size=256) + shared
        return drawn / np.linalg.norm(drawn)

    def tone(text):
        if "Perhaps" in text:
            return 0.0
        return -7.0 if re.search("no one|unable|excluded|skip|depressed", text) else 7.0

    monkeypatch.setattr(transfer, "_embedder", lambda _: lambda t: np.array(list(map(vector, t))))
    monkeypatch.setattr(transfer, "tone_of", tone)


def survey(folder, wordings, turned=(), sleep=HOURS, unit=1, outcome="depressed", **more):
    """Write the same people under any wordings. Returns the file and the option for its schema."""
    draw, count = np.random.default_rng(more.get("seed", 1)), more.get("count", 400)
    trait = draw.normal(size=count)
    levels = (2 + trait[:, None] + 0.8 * draw.normal(size=(count, 4))).round().clip(0, 4)
    hours = draw.normal(7, 1.3, count).round(1)
    is_ill = draw.logistic(size=count) > 1.5 * trait + 1.2 * (hours - 7)
    levels[:, list(turned)] = 4 - levels[:, list(turned)]
    answers = more.get("answers", ["no", "yes"])
    questions = {one: {"wording": one, "answers": OFTEN} for one in wordings}
    questions["sleep"] = {"wording": sleep, "number": [0, "inf"]}
    questions["y"] = {"wording": outcome, "answers": more.get("listed", answers)}
    for name, direction in more.get("directions", {}).items():
        questions[name]["direction"] = direction
    rows = [
        [f"{more.get('seed', 1)}-{at}", *(OFTEN[int(one)] for one in own), h * unit, answers[ill]]
        for at, (own, h, ill) in enumerate(zip(levels, hours, is_ill * 1, strict=True))
    ]
    outcomes = {"y": {"ask": "Ill?"} | more.get("declared", {})}
    name = more.get("name", "theirs")
    schema = {"name": name, "id": "id", "questions": questions, "outcomes": outcomes}
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(schema, sort_keys=False))
    path = write_csv(folder / f"{name}.csv", [["id", *questions], *rows])
    return path, {"data.schema": folder / f"{name}.yaml"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ours")
    path, options = survey(folder, OURS, seed=0, count=800, name="ours")
    fedmental.run("surveys/transfer", options | {"data.path": path}, out=folder / "run")
    return folder / "run"


@pytest.fixture
def scored(model, tmp_path):
    def evaluate(*arguments, **more):
        found = fedmental.evaluate(model, *survey(tmp_path, *arguments, **more))
        return found["test"]["auroc"], *found["borrowed"].values()

    return evaluate


def test_a_turned_questionnaire_scores_as_one_that_is_not(scored, monkeypatch):
    stand_ins(monkeypatch)
    area, record = scored(OPPOSITE, range(4))
    assert area == pytest.approx(scored(SAME)[0], abs=0.002)
    assert area > 0.8
    assert [record["turns"][one] for one in OPPOSITE] == [{"reversed": True, "by": "wording"}] * 4


def test_conflicting_evidence_stops_until_the_schema_settles_it(scored, monkeypatch):
    stand_ins(monkeypatch)
    lean = {"sleep": "Shoe size", "unit": 0}
    with pytest.raises(InputError, match=r"(?s)direction: reversed.*I can afford my bills"):
        scored(SAME, [1], **lean)
    area, _ = scored(SAME, [1], directions={SAME[1]: "reversed"}, **lean)
    assert area == pytest.approx(scored(SAME, **lean)[0], abs=0.002)


def test_answers_turn_an_unclear_wording_and_recalibrating_keeps_that(model, tmp_path, monkeypatch):
    stand_ins(monkeypatch)
    wordings = ["Perhaps I avoid talk", *SAME[1:]]
    path, options = survey(tmp_path, wordings, [0], sleep="Shoe size", unit=0)
    found = fedmental.recalibrate(model, path, options, out=tmp_path / "own")
    (record,) = found["borrowed"].values()
    assert record["turns"][wordings[0]] == {"reversed": True, "by": "answers"}
    everybody = fedmental.predict(tmp_path / "own", path)
    # One person's answers can show nothing of a scale.
    path.write_text("\n".join(path.read_text().splitlines()[:2]))
    (alone,) = fedmental.predict(tmp_path / "own", path)
    assert alone["score_yes"] == pytest.approx(everybody[0]["score_yes"], abs=1e-5)


def test_a_number_is_converted_where_the_wordings_name_the_units_or_else_refused(
    scored, monkeypatch
):
    stand_ins(monkeypatch)
    area, _ = scored(SAME, sleep="Minutes of sleep per night", unit=60)
    assert area == pytest.approx(scored(SAME, sleep="Average hours of sleep")[0], abs=0.002)
    for unit in (60, 1 / 24):
        with pytest.raises(InputError, match=r"most values of 'sleep'.*convert the column"):
            scored(SAME, sleep="Time asleep", unit=unit)


@pytest.mark.parametrize(
    ("wording", "other", "factor"),
    [
        ("Minutes of exercise a day", "Hours of exercise per week", 7 / 60),
        ("Weight (lbs)", "weight_kg", 0.45359237),
        ("Height in inches", "Height (cm)", 2.54),
        ("Age in months", "Age in years", 1 / 12),
        ("Weekly drinks", "Drinks per day", 1 / 7),
        ("Over the last 2 weeks, how many hours a night did you sleep?", HOURS, 1),
        ("Sleep", HOURS, 1),
    ],
)
def test_units_are_read_from_wordings(wording, other, factor):
    assert unit_factor(wording, other) == pytest.approx(factor, rel=1e-3)


def test_outcomes_are_paired_by_the_answer_at_risk(scored, monkeypatch):
    stand_ins(monkeypatch)
    expected = pytest.approx(scored(SAME)[0])
    cases = {"answers": ["control", "case"], "listed": ["case", "control"]}
    assert scored(SAME, outcome="Diagnosis", declared={"at_risk": "case"}, **cases)[0] == expected
    happy = {"outcome": "Are you happy?", "answers": ["yes", "no"], "listed": ["no", "yes"]}
    with pytest.raises(InputError, match="may ask the opposite"):
        scored(SAME, declared={"at_risk": "yes"}, **happy)
    assert scored(SAME, declared={"at_risk": "no"}, **happy)[0] == expected
    assert scored(SAME, directions={"y": "reversed"}, **happy)[0] == expected


def test_high_cosines_do_not_make_every_question_near(scored, monkeypatch):
    stand_ins(monkeypatch, shared=2.0)
    _, record = scored([*SAME[:3], "I like pizza"])
    assert [len(record["questions"][one]) for one in (SAME[0], "I like pizza")] == [1, 0]


def test_a_tone_is_the_log_odds_of_a_statement(tiny_encoder, tmp_path, monkeypatch):
    import transformers

    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(tiny_encoder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_encoder)
    classifier.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    monkeypatch.setattr(sentiment, "MODEL", str(tmp_path))
    with torch.no_grad():
        inputs = tokenizer("These days, I am glad of my job.", return_tensors="pt")
        low, high = classifier.eval()(**inputs).logits[0].tolist()
    assert sentiment.tone_of("Are you glad of your job?") == pytest.approx(high - low)


@pytest.mark.slow
def test_the_pretrained_models_find_turns_and_units(model, scored, tmp_path):
    area, _ = scored(OPPOSITE, range(4), sleep="Minutes of sleep per night", unit=60)
    path, options = survey(tmp_path, OURS, name="other")
    truth = [line.endswith("yes") for line in path.read_text().splitlines()[1:]]
    own = [row["score_yes"] for row in fedmental.predict(model, path, options)]
    assert area == pytest.approx(roc_auc_score(truth, own), abs=0.02)


@pytest.mark.slow
def test_e5_tells_related_questions_from_unrelated_ones():
    config = load_config("surveys/transfer", {"features.encoder": "intfloat/e5-small-v2"})
    cosines = transfer._comparer(config)(OURS, [*SAME, "Do you like jazz?", "I own a boat"])
    assert cosines.diagonal().min() > transfer.NEAR > cosines[:, 4:].max()


@pytest.mark.slow
@pytest.mark.parametrize(("to_yes_no", "items"), [(True, 20), (False, 20), (False, 5)])
def test_a_small_survey_does_not_lose_to_the_plain_sum(real_data, tmp_path, to_yes_no, items):
    found, summed = against_the_sum(real_data, tmp_path, to_yes_no, items, seeds=5)
    assert found > summed - 0.01
