import random

import pytest
import yaml

import fedmental
from fedmental import InputError
from fedmental.cli import main
from tests.support import write_csv

OUTCOME = "Have you felt low this week?"


@pytest.fixture
def export(tmp_path):
    """As Qualtrics writes it, with a repeated name, mixed codings and free text."""
    names = ["StartDate", "ResponseId", "Q1", "Q2", "Q2", "Q3", "Q4", "Q5"]
    wordings = ["Start Date", "Response ID", OUTCOME, "Sleep?", "Hours?", "Age", "Else?", "Pet"]
    rows, generator = (
        [names, wordings, [f'{{"ImportId":"{name}"}}' for name in names]],
        random.Random(0),
    )
    for number in range(60):
        low = generator.choice(["Yes", "y", "TRUE", "1"] if number % 3 else ["No", "n", "0"])
        sleep = generator.choice(["Often", "never", "Sometimes", ""])
        hours = round(generator.uniform(0, 60), 1)
        rows.append(["2020-01-02", f"R_{number}", low, sleep, hours, 30, f"quokka {number}", "cat"])
    return write_csv(tmp_path / "export.csv", rows)


def test_a_draft_runs_unedited(export, tmp_path, capsys, survey_run):
    assert main(["schema", str(export), "--outcome", OUTCOME, "--drop", "q5"]) == 0
    text = capsys.readouterr().out
    draft = yaml.safe_load(text)
    assert (draft["id"], set(draft["drop"])) == ("ResponseId", {"StartDate", "Q3", "Q4", "Q5"})
    assert list(draft["questions"]) == ["Q1", "Q2", "Q2 (2)"]
    assert draft["questions"]["Q2"]["answers"] == ["never", "sometimes", "often"]
    assert "quokka" not in text

    (schema := tmp_path / "schema.yaml").write_text(text)
    assert fedmental.inspect(export, schema=str(schema))["outcomes"] == {
        "Q1": {"no": 20, "yes": 40}
    }
    for config in ("surveys/split", "surveys/ft-transformer"):
        options = {"data.path": export, "data.schema": schema, "trainer.epochs": 1}
        folder, result = survey_run(config, options)
        assert (result["counts"]["test"], len(fedmental.predict(folder, export))) == (15, 60)


@pytest.mark.parametrize(("outcome", "cause"), [("Q4", "60 different"), ("Q9", "no one column")])
def test_an_unfit_outcome_is_refused(export, outcome, cause):
    with pytest.raises(InputError, match=cause):
        fedmental.schema(export, [outcome])
