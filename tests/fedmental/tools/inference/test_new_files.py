"""A new file may write a model's own questions in other units, codes and spellings."""

import numpy as np
import pandas as pd
import pytest
import yaml

import fedmental
from fedmental import InputError


def people(count, seed):
    random = np.random.default_rng(seed)
    risk = random.normal(size=count)
    columns = {
        "id": [f"{seed}-{at}" for at in range(count)],
        "sleep": (7 - risk).round(1),
        "rent": random.integers(600, 3000, count),
        "tense": random.choice(["never", "often"], count),
        "ill": np.where(risk + random.normal(0, 0.5, count) > 0, "yes", "no"),
    }
    return pd.DataFrame(columns)


def saved(folder, table):
    table.to_csv(folder / "new.csv", index=False)
    return folder / "new.csv"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("clinic")
    path = saved(home, people(300, 0))
    (home / "schema.yaml").write_text(fedmental.schema(path, ["ill"]))
    options = {"data.path": path, "data.schema": home / "schema.yaml"}
    fedmental.run("surveys/linear", options, out=home / "run")
    return home / "run"


def test_numbers_that_the_model_never_learnt_are_refused_or_counted(run, tmp_path):
    table = people(60, 1)
    assert not fedmental.evaluate(run, saved(tmp_path, table))["data"]["warnings"]
    with pytest.raises(InputError, match="out of range in 'sleep'"):
        fedmental.predict(run, saved(tmp_path, table.assign(sleep=table.sleep * 60)))
    table.loc[:4, "sleep"] = -99
    (warning,) = fedmental.evaluate(run, saved(tmp_path, table))["data"]["warnings"]
    assert "'sleep': 5 of 60" in warning
    assert "-99" in warning


@pytest.mark.parametrize("name", ["new", "ward"])
def test_other_spellings_of_the_same_questionnaire_get_the_same_predictions(run, tmp_path, name):
    table = people(60, 1)
    table.loc[:4, "tense"] = ""
    expected = fedmental.predict(run, saved(tmp_path, table))
    table.loc[:4, "tense"] = "Prefer not to say"
    path = saved(tmp_path, table.assign(rent=table.rent.map("{:,}".format)))
    with pytest.raises(InputError, match=r"schema's `thousands`.*--data\.schema"):
        fedmental.predict(run, path)
    schema = yaml.safe_load((run.parent / "schema.yaml").read_text()) | {"name": name}
    schema["questions"]["rent"]["thousands"] = ","
    (tmp_path / "copy.yaml").write_text(yaml.safe_dump(schema, sort_keys=False))
    assert fedmental.predict(run, path, {"data.schema": tmp_path / "copy.yaml"}) == expected
