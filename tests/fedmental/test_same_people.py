"""Respelling ids, repeating rows or copying a file gives the same people, or a refusal.

That holds for every command whose output is meant for others, with no safety option given.
"""

import json
import random

import pytest
import yaml

import fedmental
from fedmental import InputError
from tests.support import write_csv

PEOPLE = 120
QUESTIONS = [f"q{at}" for at in range(14)]
SCHEMA = {
    "name": "clinic",
    "public": True,
    "id": "user_id",
    "questions": {one: {"wording": one, "answers": "yes_no"} for one in [*QUESTIONS, "label"]},
    "outcomes": {"label": {"ask": "Ill?"}},
}
SPELLINGS = ("{}", "{}.0", "{:04d}", " {} ")
NAMES = ("ann{}x", "Ann{}x", "ANN{}X")


def made_up(task, generator):
    def answers():
        if task == "surveys":
            return generator.choices(["no", "yes"], k=len(QUESTIONS))
        return [" ".join("".join(generator.choices("abcdefgh", k=5)) for _ in range(9))]

    return [[at + 1, *answers(), ["no", "yes"][at % 2]] for at in range(PEOPLE)]


def write(path, rows, **format):
    inputs = QUESTIONS if len(rows[0]) > 3 else ["text"]
    return write_csv(path, [["user_id", *inputs, "label"], *rows], **format)


def disguised(rows, way, folder, generator):
    """The same people, written so that a careless reader would count more."""
    spellings = generator.choice([SPELLINGS, NAMES])

    def respelt(rows):
        return [[generator.choice(spellings).format(row[0]), *row[1:]] for row in rows]

    shuffled = generator.sample(rows, len(rows))
    files = {
        "repeated": [rows + generator.choices(rows, k=PEOPLE)],
        "respelt": [respelt(rows + shuffled)],
        "copied": [rows, shuffled],
        "copied and respelt": [respelt(rows), respelt(shuffled[: PEOPLE // 2])],
        "copied and renumbered": [rows, [[row[0] + 1000, *row[1:]] for row in shuffled]],
    }[way]
    for at, own in enumerate(files):
        path = write(folder / f"{at}.csv", own, delimiter=",;"[at])
    return folder if len(files) > 1 else path


class Commands:
    """Each method runs one command on a path, and returns how many people it counted."""

    def __init__(self, task, folder):
        self.folder = folder
        (folder / "schema.yaml").write_text(yaml.safe_dump(SCHEMA))
        self.declared = {"data.schema": folder / "schema.yaml"}
        self.config, self.options = "surveys/dp", self.declared
        if task == "posts":
            self.declared = {"data.labels": ["no", "yes"], "data.at_risk": ["yes"]}
            self.config = "posts/dp-closed-form"
            self.options = self.declared | {"features.encoder": None}
        others = write(folder / "others.csv", made_up(task, random.Random("others")))
        self.export(others, folder / "model")

    def export(self, path, out):
        run = out.with_name(f"{out.name}-run")
        fedmental.run(self.config, self.options | {"data.path": path}, out=run)
        fedmental.export(run, out=out)
        return len(json.loads((run / "people.json").read_text())["people"])

    def sweep(self, path, out):
        (study := self.folder / "study.yaml").write_text(f"configs: [{self.config}]")
        (run,) = fedmental.sweep(study, self.options | {"data.path": path}, out=out)["runs"]
        return len(json.loads((out / run["folder"] / "people.json").read_text())["people"])

    def evaluate(self, path, out):
        return fedmental.evaluate(self.folder / "model", path)["people"]

    def recalibrate(self, path, out):
        return fedmental.recalibrate(self.folder / "model", path, out=out)["people"]

    def declare(self, path, out):
        lists = fedmental.declare(path, self.declared)["lists"]
        return sum(list(lists.values())[-1].values())

    def site(self, path, out):
        fedmental.deploy(["north"], out)
        policy = yaml.safe_load((out / "north" / "site.yaml").read_text())
        policy["data"] = {"path": str(path)}
        if "data.schema" in self.declared:
            policy["data"]["schema"] = str(self.declared["data.schema"])
        (out / "north" / "site.yaml").write_text(yaml.safe_dump(policy))
        return sum(list(fedmental.declare(out / "north")["lists"].values())[-1].values())

    def describe(self, path, out):
        return max(row["people"] for row in fedmental.describe(path, out=out)["rows"])

    def describe_privately(self, path, out):
        private = self.declared | {"privacy.epsilon": 400}
        rows = fedmental.describe(path, private, out=out)["rows"]
        return round(max(row["people"] for row in rows) / 20) * 20  # The count has noise.

    def regress(self, path, out):
        notes = fedmental.regress(path, outcome="label", predictors=["q0"], out=out)["notes"]
        return PEOPLE if f" {PEOPLE} people" in " ".join(notes) else notes


BOTH = ["export", "sweep", "evaluate", "recalibrate", "declare", "site"]
CASES = [(task, command) for task in ("posts", "surveys") for command in BOTH]
CASES += [("surveys", command) for command in ("describe", "describe_privately", "regress")]


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    return {task: Commands(task, tmp_path_factory.mktemp(task)) for task in ("posts", "surveys")}


@pytest.mark.parametrize(("task", "command"), CASES)
def test_the_same_people_or_a_refusal(commands, task, command, tmp_path):
    generator = random.Random(f"{task} {command}")
    rows, count = made_up(task, generator), getattr(commands[task], command)
    for way in ("repeated", "respelt"):  # One file settles these, so they are not refused.
        assert (
            count(disguised(rows, way, tmp_path / way, generator), tmp_path / f"{way}!") == PEOPLE
        )
    for way in ("copied", "copied and respelt", "copied and renumbered"):
        try:
            found = count(disguised(rows, way, tmp_path / way, generator), tmp_path / f"{way}!")
        except InputError as refusal:
            assert "same_people" in str(refusal), way
        else:
            assert found == PEOPLE, way
