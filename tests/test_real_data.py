"""The accuracy that the docs promise, on corpora that the project does not hold."""

import pytest

from benchmarks import joining, transfer
from benchmarks.accuracy import run_seeds, table_row
from benchmarks.dreaddit import write_users
from benchmarks.nhanes import write_cycles
from benchmarks.rare import mean_of, scikit_learn_f1
from fedmental.config.files import dump_document
from fedmental.config.settings import DataSettings
from fedmental.data.surveys.loading import load_surveys

pytestmark = pytest.mark.slow

# Simulating ten nodes' key exchanges would take most of the time.
DISTRIBUTED = "--privacy.trust distributed --federation.nodes 3"
UNWEIGHTED = "--trainer.class_weights none --decision.rule likeliest"


def mean_score(path, command, seeds, score):
    results = run_seeds(str(path), command, seeds)
    print(path, table_row(f"`{command}`", [result["test"] for result in results]))
    print(table_row("constant answer", [result["constant"] for result in results]))
    return mean_of(results, "test", score)


def mean_f1(path, command, seeds):
    return mean_score(path, command, seeds, "macro_f1")


@pytest.fixture(scope="module")
def centralized(real_data):
    return mean_f1(real_data / "cssrs", "posts/centralized", 10)


def test_centralized_on_cssrs(centralized):
    assert centralized >= 0.69


@pytest.mark.parametrize("config", ["posts/fedavg", "posts/fedprox", "posts/fedopt"])
def test_federation_costs_little_on_cssrs(real_data, centralized, config):
    assert mean_f1(real_data / "cssrs", config, 10) == pytest.approx(centralized, abs=0.03)


def test_a_balanced_corpus_loses_nothing_to_the_care_for_rare_classes(real_data, centralized):
    plain = mean_f1(real_data / "cssrs", f"posts/centralized {UNWEIGHTED}", 10)
    assert centralized >= plain - 0.01


@pytest.mark.parametrize("config", ["posts/centralized", "posts/fedavg"])
def test_a_rare_class_is_found_as_well_as_by_weighted_scikit_learn(real_data, tmp_path, config):
    source = real_data / "dreaddit" / "dreaddit-train.csv"
    users = str(write_users(source, tmp_path / "users.csv", "rare"))
    assert mean_f1(users, config, 10) >= scikit_learn_f1(users, 10) - 0.02


def test_a_chosen_specificity_holds_on_test_users(real_data, tmp_path):
    source = real_data / "dreaddit" / "dreaddit-train.csv"
    users = write_users(source, tmp_path / "users.csv", "rare")
    command = "posts/centralized --decision.specificity 0.9"
    assert mean_score(users, command, 10, "specificity") == pytest.approx(0.9, abs=0.03)


def test_a_pretrained_encoder_learns_cssrs(real_data):
    (result,) = run_seeds(str(real_data / "cssrs"), "posts/encoder --trainer.epochs 4", 1)
    assert result["test"]["macro_f1"] > result["constant"]["macro_f1"] + 0.2


def test_the_private_learner_on_cssrs(real_data):
    central, distributed, local = (
        mean_f1(real_data / "cssrs", f"posts/dp {options}", 20)
        for options in (
            "",
            DISTRIBUTED,
            "--privacy.trust local --privacy.epsilon 50",
        )
    )
    assert central >= 0.75
    assert distributed >= central - 0.01
    assert local >= 0.66


@pytest.mark.parametrize(
    ("task", "least", "allowed_gap"), [("stress", 0.745, 0.01), ("domains", 0.635, 0.02)]
)
def test_the_private_learner_on_dreaddit(real_data, tmp_path, task, least, allowed_gap):
    users = write_users(real_data / "dreaddit" / "dreaddit-train.csv", tmp_path / "users.csv", task)
    central, counting_every_node, distributed = (
        mean_f1(users, f"posts/dp {more}", 20)
        for more in ("", f"{DISTRIBUTED} --aggregation.colluding_nodes 0", DISTRIBUTED)
    )
    assert central >= least
    assert counting_every_node >= central - 0.01
    # By default any two of the three nodes must add enough noise, which makes 22% more in all.
    assert distributed >= central - allowed_gap


@pytest.mark.parametrize(
    ("survey", "outcome", "options"),
    [
        ("osmi2014", "treatment", ""),
        ("osmi2014", "mental_health_consequence", ""),
        ("student_depression", "depression", "--data.train_samples 800"),
        ("dass42/dass42_items_joined.tsv", "depression", "--data.train_samples 2000"),
    ],
)
def test_the_private_learner_is_near_its_twin_on_a_survey(
    real_data, tmp_path, survey, outcome, options
):
    path = real_data / survey
    # With the other outcomes hidden, where --data.outcomes would leave them in the input.
    schema = load_surveys(DataSettings(path=str(path))).surveys[0].schema
    others = {schema.field_of(name) for name in schema.outcomes if name != outcome}
    narrowed = {
        "outcomes": {outcome: schema.outcomes[outcome]},
        "questions": {name: one for name, one in schema.questions.items() if name not in others},
        "drop": [*schema.drop, *others],
    }
    (tmp_path / "schema.yaml").write_text(dump_document(schema.model_copy(update=narrowed)))
    options += f" --data.schema {tmp_path / 'schema.yaml'} --data.hide_own_items true"
    options += " --data.validation_samples 300 --data.test_samples 2000"
    private, distributed, twin = (
        mean_score(path, f"surveys/{name} {options}", 20, "accuracy")
        for name in ("dp", f"dp {DISTRIBUTED}", "linear")
    )
    assert distributed >= private - 0.01
    # With three classes and 877 people, the gap is about 0.025 itself.
    assert private >= twin - (0.03 if outcome == "mental_health_consequence" else 0.025)


def test_the_private_learner_is_near_its_twin_on_a_rare_class(real_data, tmp_path):
    path = tmp_path / "nhanes.csv"
    schema = write_cycles(path, [real_data / "nhanes" / "nhanes-2017-18.csv"])
    private, distributed, twin = (
        mean_score(path, f"surveys/{name} --data.schema {schema}", 20, "auroc")
        for name in ("dp", f"dp {DISTRIBUTED}", "linear")
    )
    assert private >= twin - 0.02
    assert distributed >= private - 0.01


def test_sentence_embeddings_beat_the_n_grams_on_cssrs(real_data, centralized):
    assert mean_f1(real_data / "cssrs", "posts/linear", 10) >= centralized + 0.01


@pytest.mark.parametrize(("config", "least"), [("transfer", 0.84), ("transfer-dp", 0.79)])
def test_a_model_reads_a_reworded_survey(real_data, tmp_path, config, least):
    options = {"data.path": real_data / "osmi2014/survey.csv", "data.outcomes": ["treatment"]}
    later = [
        (real_data / f"osmi_waves/osmi-{year}.csv", transfer.TREATMENT) for year in (2017, 2018)
    ]
    _, *aurocs = transfer.aurocs(f"surveys/{config}", options, later, 5, tmp_path)
    assert min(aurocs) >= least


def test_joining_helps_nhanes_cycles_of_a_thousand(real_data):
    cycles = sorted((real_data / "nhanes").glob("nhanes-*.csv"))
    alone, pooled, federated, personal = (
        joining.at_size(cycles, way, 1000, seeds=1)
        for way in ("Alone", "Pooled", "Federated", "Personal")
    )
    assert federated == pytest.approx(pooled, abs=0.005)
    assert min(federated, personal) > alone


def test_a_pretrained_llama_learns_depression_across_the_cut(real_data):
    sizes = "--data.train_samples 240 --data.validation_samples 8 --trainer.batch_size 4"
    command = f"surveys/split --split.labels client --data.outcomes depression {sizes}"
    (result,) = run_seeds(str(real_data / "student_depression"), command, 1)
    assert result["test"]["accuracy"] > result["constant"]["accuracy"] + 0.1
