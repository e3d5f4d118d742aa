import numpy as np
import pytest

from fedmental import InputError
from fedmental.config.classes import left_to_the_data
from fedmental.config.files import shipped_configs
from fedmental.config.parsing import dump_config, load_config
from fedmental.privacy.mechanism import mechanism_of


@pytest.mark.parametrize("name", shipped_configs())
def test_shipped_configs_open_with_their_command_and_round_trip(name, tmp_path):
    assert shipped_configs()[name].read_text().startswith(f"# fedmental run {name} ")
    config = load_config(name)
    (tmp_path / "config.yaml").write_text(dump_config(config))
    assert load_config(tmp_path / "config.yaml") == config


def test_the_papers_settings():
    config = load_config("paper/dp")
    assert config.model.init_args["learning_rate"] == 4e-5
    assert config.strategy.init_args["mu"] == 0.01
    assert (config.federation.rounds, config.federation.local_epochs) == (100, 50)
    assert (config.privacy.trust, config.privacy.clip_norm, config.stopping.patience) == (
        "local",
        1,
        5,
    )


def test_a_runs_name_does_not_choose_its_method():
    named, other = (
        load_config("posts/dp", ["--privacy.trust", "local", "--name", name])
        for name in ("vs-CentredLogistic", "another")
    )
    assert named.strategy.class_path.endswith(".ClosedForm")
    assert (named.strategy, named.model) == (other.strategy, other.model)


@pytest.mark.parametrize(
    ("options", "added", "removed"),
    [
        (["--model.num_features", "3"], set(), {"num_features"}),
        (["--model.init_args.encoder={}"], set(), {"encoder"}),
        (["--model.feature_groups+=3"], set(), {"feature_groups"}),
        (["--model", "{class_path: a.B, init_args: {d_in: 3}}"], set(), {"d_in"}),
        (["--supply", "{width: num_features}"], {"width"}, set()),
        (["--supply.width=num_features"], {"width"}, set()),
        (["--model.note", "'encoder: none'", "--features.encoder", "a"], set(), set()),
    ],
)
def test_the_data_supplies_the_arguments_that_no_option_sets(options, added, removed):
    usual = left_to_the_data([], [])
    found = left_to_the_data([], options)
    assert (found - usual, usual - found) == (added, removed)


def test_options_beat_the_file_which_beats_its_base(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text(
        "base: posts/fedopt\nseed: 3\nfederation: {rounds: 7, fraction: 0.2}\n"
        "privacy: {delta: 1e-6}"
    )
    options = ["--federation.rounds", "9", "--strategy.tau=0.5", "--data.path", "[a.csv, b.csv]"]
    config = load_config("mine.yaml", options)
    assert (config.name, config.seed, config.setting) == ("mine", 3, "federated")
    assert (config.federation.rounds, config.federation.fraction) == (9, 0.2)
    assert (config.strategy.class_path, config.strategy.init_args["tau"]) == (
        "strategies.FedOpt",
        0.5,
    )
    assert config.privacy.delta == 1e-6
    assert config.data.path == [str(tmp_path / "a.csv"), str(tmp_path / "b.csv")]


@pytest.mark.parametrize(
    ("given", "labels"), [("yes", "yes"), ("1", "1"), ("[c, 2]", ["c", 2]), ("true", "true")]
)
def test_label_names_stay_text(given, labels):
    assert load_config("posts/fedavg", ["--data.at_risk", given]).data.at_risk == labels


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("posts/nothing", {}, "no such config.*posts/fedavg"),
        ("posts/fedavg", {"federation.round": 3}, "federation.round"),
        ("posts/fedavg", {"federation.rounds": 0}, "--federation.rounds is 0"),
        ("posts/fedavg", {"federation.fraction": 70}, r"must be in \(0, 1\]"),
        ("posts/fedavg", {"federation.runtime": "mpi"}, "in-process"),
        ("posts/fedavg", {"model": "no.such.Class"}, "no.such.Class"),
        ("posts/fedavg", {"strategy": "torch.nn.Linear"}, "subclass of"),
        ("posts/fedavg", {"features.kind": "tokens"}, "--features.encoder is not set"),
        ("posts/fedavg", {"privacy.trust": "local"}, "--privacy.epsilon"),
        ("posts/dp", {"privacy.epsilon": 0}, "--privacy.epsilon is 0"),
        ("posts/dp", {"privacy.epsilon": ".nan"}, "--privacy.epsilon is nan"),
        ("posts/dp", {"privacy.delta": 1}, "--privacy.delta"),
        ("posts/dp", {"privacy.noise_decay": 0.5}, "unless --privacy.trust is local"),
        ("posts/dp", {"federation.weighting": "examples"}, "outweigh the noise"),
        ("posts/dp-sgd", {"privacy.trust": "local"}, "central in a centralized run"),
    ],
)
def test_bad_options(config, options, message):
    with pytest.raises(InputError, match=message):
        mechanism_of(load_config(config, options))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("format: 99", "Upgrade FedMental"),
        ("base: bad.yaml", "its own base"),
        ("seed: 1\n  SECRET: [", "line 2: not valid YAML"),
        ("user,text,label\na,SECRET,1", "not a config"),
        ("federation: {round: 3}", "round"),
    ],
)
def test_bad_files(content, message, tmp_path):
    (tmp_path / "bad.yaml").write_text(content)
    with pytest.raises(InputError, match=message) as error:
        load_config(tmp_path / "bad.yaml")
    assert "SECRET" not in str(error.value)


@pytest.mark.parametrize(
    ("given", "option", "names"),
    [
        (["--data.labels", "[no, yes]"], "labels", ["no", "yes"]),
        (["--data.labels=[0, 0.5, 1]"], "labels", [0, "0.5", 1]),
        (["--data.left_out", "[NO, 2019, 2020-01-31]"], "left_out", ["NO", "2019", "2020-01-31"]),
        ({"data.exclude_labels": [True]}, "exclude_labels", ["true"]),
        ({"data.labels": np.arange(2), "seed": np.int64(1)}, "labels", [0, 1]),
    ],
)
def test_a_list_of_names_is_read_as_it_is_written(given, option, names):
    assert getattr(load_config("posts/fedavg", given).data, option) == names
