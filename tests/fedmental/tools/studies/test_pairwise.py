"""Every pair of the main options' values gives a trained model, or one refusal before any work."""

import itertools
import random
from dataclasses import fields

import pytest
import yaml
from safetensors.numpy import load_file

import fedmental
from fedmental import InputError
from fedmental.config.parsing import load_config
from tests.support import read_csv, write_csv

EMA = [
    {"class_path": "lightning.pytorch.callbacks.EMAWeightAveraging", "init_args": {"decay": 0.5}}
]
CONFIGS = "posts/centralized posts/fedavg posts/linear posts/dp surveys/linear surveys/dp".split()
FACTORS = {
    "config": CONFIGS,
    "data.folds": [None, 3],
    "data.left_out": [None, "south"],
    "data.partition": [None, "stratified"],
    "data.train_samples": [None, 120],
    "data.group_column": [None, "Gender"],
    "data.same_people": [None, True],
    "sites.model": [None, "alone", "personal"],
    "sites.as_clients": [None, True],
    "sites.train_people": [None, 40],
    "privacy.epsilon": [None, 8],
    "privacy.trust": [None, "distributed", "local"],
    "aggregation.robust": [None, "median"],
    "decision.sensitivity": [None, 0.8],
    "trainer.class_weights": [None, "balanced"],
    "trainer.callbacks": [None, EMA],
}
SITES = ("north", "south", "west")


def covering_rows(seed):
    """Rows that hold every pair of values. Other options are mostly left out, so that rows run."""
    generator, names = random.Random(seed), list(FACTORS)
    pairs = [
        {first: one, second: other}
        for first, second in itertools.combinations(names, 2)
        for one in FACTORS[first]
        for other in FACTORS[second]
        if one is not None and other is not None
    ]
    generator.shuffle(pairs)
    rows = []
    for pair in pairs:
        if not any(all(row[name] == value for name, value in pair.items()) for row in rows):
            drawn = {
                name: generator.choice(own)
                if name == "config" or generator.random() < 0.3
                else None
                for name, own in FACTORS.items()
            }
            rows.append(drawn | pair)
    return rows


ROWS = covering_rows(0)


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    for kind in ("posts", "surveys"):
        (folder / kind).mkdir()
    for site in SITES:
        generator = random.Random(site)
        posts, answers = (
            [["user_id", "text", "label", "Gender"]],
            [["id", "sad", "tired", "ill", "Gender"]],
        )
        for at in range(110):
            ill, gender = generator.random() < 0.4, generator.choice("fm")
            words = generator.choices(
                ["sad", "alone", "walk", "tea", "fine"], [1 + 3 * ill, 1 + ill, 2, 2, 2], k=12
            )
            posts.append(
                [f"{site}{at}", " ".join(words), "depression" if ill else "control", gender]
            )
            levels = generator.choices(
                ["never", "sometimes", "often"], [3 - 2 * ill, 2, 1 + 2 * ill], k=2
            )
            answers.append([f"{site}{at}", *levels, "yes" if ill else "no", gender])
        write_csv(folder / "posts" / f"{site}.csv", posts)
        write_csv(folder / "surveys" / f"{site}.csv", answers)
    fedmental.schema(folder / "surveys", ["ill"], out=folder / "schemas")
    return folder


def options_for(config, sites):
    kind = config.partition("/")[0]
    own = (
        {"data.schema": str(sites / "schemas")}
        if kind == "surveys"
        else {"features.encoder": None, "features.buckets": 64}
    )
    paths = [str(sites / kind / f"{site}.csv") for site in SITES]
    return own | {
        "data.path": paths,
        "trainer.epochs": 4,
        "federation.rounds": 3,
        "federation.nodes": 3,
    }


def label(row):
    return "-".join(
        str(value)[:12] if name == "config" else name.partition(".")[2]
        for name, value in row.items()
        if value
    )


@pytest.mark.parametrize(
    "row", [*ROWS[:8], *(pytest.param(row, marks=pytest.mark.slow) for row in ROWS[8:])], ids=label
)
def test_options_work_together_or_are_refused(row, sites, tmp_path):
    config = row["config"]
    options = options_for(config, sites) | {
        k: v for k, v in row.items() if k != "config" and v is not None
    }
    (study := tmp_path / "study.yaml").write_text(
        yaml.safe_dump({"seeds": [0], "configs": [config]})
    )
    foreseen = fedmental.sweep(study, options, dry_run=True)["runs"][0]["error"]
    run = tmp_path / "run"
    if foreseen:
        with pytest.raises(InputError, match="--"):
            fedmental.run(config, options, out=run)
        assert not run.exists()
        return
    result = fedmental.run(config, options, out=run)
    rows = read_csv(run / "predictions.csv")
    assert len(rows) == result["counts"]["test"] > 0
    assert sum(one["label"] == one["prediction"] for one in rows) / len(rows) == pytest.approx(
        result["test"]["accuracy"]
    )
    for weights in run.rglob("model.safetensors"):
        assert any(
            tensor.any() for name, tensor in load_file(weights).items() if "centre" not in name
        )
    assert fedmental.report(run).exists()
    own = {"site": "north"} if row["sites.model"] else {}
    export = fedmental.export(run, out=tmp_path / "export", no_guarantee=True, **own)
    path = options["data.path"][0]
    assert fedmental.predict(export, path) == fedmental.predict(run, path, **own)
    assert (
        fedmental.evaluate(run, path, **own)["people"] < fedmental.evaluate(export, path)["people"]
    )


def test_folds_test_each_person_of_a_left_out_site_once(sites, tmp_path):
    options = options_for("posts/linear", sites) | {"data.left_out": "south", "data.folds": 3}
    tested = []
    for fold in range(3):
        fedmental.run("posts/linear", options | {"data.fold": fold}, out=tmp_path / str(fold))
        tested += [row["id"] for row in read_csv(tmp_path / str(fold) / "predictions.csv")]
    assert len(tested) == len(set(tested)) == 110


@pytest.mark.parametrize("config", ["posts/linear", "surveys/linear"])
def test_a_site_with_nobody_to_train_on_is_refused(sites, tmp_path, config):
    options = options_for(config, sites) | {"data.left_out": "south", "sites.model": "alone"}
    with pytest.raises(InputError, match="south has nobody to train on"):
        fedmental.run(config, options, out=tmp_path / "run")


def test_averaged_weights_are_kept(small_run):
    plain, averaged = (
        load_file(small_run("posts/centralized", more)[0] / "model.safetensors")
        for more in ({}, {"trainer.callbacks": EMA})
    )
    assert 0 < abs(averaged["linear.weight"]).sum() < abs(plain["linear.weight"]).sum()


def test_any_blank_option_is_taken_as_null_or_named(tmp_path):
    whole = load_config("posts/dp")
    names = ["seed", "setting", "supply", "privacy"]
    for section in ("data", "features", "trainer", "privacy", "federation", "stopping", "sites"):
        names += [f"{section}.{one.name}" for one in fields(getattr(whole, section))]
    for name in random.Random(0).sample(names, 25) + names[:5] + ["privacy.delta"]:
        section, _, key = name.partition(".")
        (path := tmp_path / "blank.yaml").write_text(
            f"base: posts/dp\n{section}:\n" + f"  {key}:\n" * bool(key)
        )
        try:
            message = repr(load_config(path))
        except InputError as error:
            message = str(error)
        assert (key or section) in message


@pytest.mark.parametrize("edited", ["schema", "plug-in"])
def test_a_sweep_notices_an_edited_input(sites, tmp_path, monkeypatch, edited):
    monkeypatch.syspath_prepend(tmp_path)
    name = f"model_{edited[0]}"
    files = {"schema": tmp_path / "schema.yaml", "plug-in": tmp_path / f"{name}.py"}
    files["schema"].write_text((sites / "schemas/north.yaml").read_text())
    files["plug-in"].write_text(
        "import lightning_modules as m\nclass Mine(m.CentredClassifier): pass\n"
    )
    (study := tmp_path / "study.yaml").write_text("seeds: [0]\nconfigs: [surveys/linear]\n")
    options = {
        "data.path": sites / "surveys/north.csv",
        "data.schema": files["schema"],
        "model": f"{name}.Mine",
        "trainer.epochs": 2,
    }
    fedmental.sweep(study, options, out=tmp_path / "sweep")
    files[edited].write_text(
        files[edited].read_text().replace("wording: sad", "wording: low").replace("pass", "x = 1")
    )
    with pytest.raises(InputError, match=f"{files[edited].name}: has changed"):
        fedmental.sweep(study, options, out=tmp_path / "sweep")
