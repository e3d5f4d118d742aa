"""Each setting against another that must give the same model."""

import numpy as np
import pytest
import torch

from fedmental import InputError, TrainingError
from fedmental.config.parsing import load_config
from fedmental.data.posts.loading import load_corpus
from fedmental.data.posts.partition import split_users
from fedmental.features.posts import make_examples
from fedmental.privacy.planning import privacy_plan
from fedmental.training.components import build_model
from tests.strategies.test_accounting import recomputed
from tests.support import assert_same_model, encoder_options, read_csv, saved_weights

PRIVATE = {"privacy.epsilon": 5}
ALL_SETTINGS = {
    "centralized": ("posts/centralized", {}),
    "federated": ("posts/fedavg", {}),
    "dp-sgd": ("posts/centralized", PRIVATE | {"trainer.batch_size": 16}),
    "dp-central": ("posts/fedopt", PRIVATE),
    "dp-local": ("posts/fedprox", PRIVATE | {"privacy.trust": "local", "privacy.noise_decay": 0.5}),
}


def rebuild(folder):
    """A run's config, training examples and untrained model."""
    config = load_config(folder / "config.yaml")
    corpus = load_corpus(config.data)
    users = split_users(corpus, config.data, config.seed).train
    examples = make_examples(users, corpus.classes, config)
    return (
        config,
        examples,
        build_model(config, examples.inputs.model_arguments | {"num_classes": 2}),
    )


@pytest.mark.parametrize("steps", [1, 5])
def test_fedavg_with_everyone_and_one_sgd_step_is_a_full_batch_trainer_step(small_run, steps):
    centralized, _ = small_run("posts/centralized", {"trainer.epochs": steps})
    federated, _ = small_run("posts/fedavg", {"federation.rounds": steps, "federation.fraction": 1})
    assert saved_weights(centralized)["linear.weight"].abs().max() > 1e-3
    assert_same_model(centralized, federated)


def test_fedprox_without_its_term_is_fedavg(small_run):
    two_steps = {"federation.local_epochs": 2}
    fedavg, _ = small_run("posts/fedavg", two_steps)
    fedprox = two_steps | {"strategy": "strategies.FedProx"}
    assert_same_model(fedavg, small_run("posts/fedavg", fedprox | {"strategy.mu": 0})[0], atol=0)
    with pytest.raises(AssertionError):
        assert_same_model(fedavg, small_run("posts/fedavg", fedprox | {"strategy.mu": 0.1})[0])


@pytest.mark.parametrize("setting", ["federated", "dp-central", "dp-local"])
def test_the_number_of_nodes_changes_nothing(small_run, setting):
    config, options = ALL_SETTINGS[setting]
    one, *others = (small_run(config, options | {"federation.nodes": n})[0] for n in (1, 5, None))
    for other in others:
        assert_same_model(one, other)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("setting", ["federated", "dp-central", "dp-local"])
def test_training_users_at_once_is_a_trainer_for_each(small_run, setting, optimizer, caplog):
    config, options = ALL_SETTINGS[setting]
    options = options | {"data.train_samples": 8, "federation.local_epochs": 3}
    options |= {"model.optimizer": optimizer, "model.learning_rate": 0.1, "model.weight_decay": 0.1}
    with caplog.at_level("INFO", "fedmental"):
        at_once, _ = small_run(config, options)
    assert "one by one" not in caplog.text
    reference, _ = small_run(config, options | {"federation.client_loop": "trainer"})
    assert_same_model(at_once, reference, atol=1e-5)


def test_a_model_with_dropout_trains_one_by_one_and_the_log_says_so(small_run, caplog):
    with caplog.at_level("INFO", "fedmental"):
        small_run("posts/fedavg", {"model": "tests.outside.Perceptron"})
    assert caplog.text.count("one by one") == 1


def test_dp_sgd_on_everyone_is_dp_fedavg_on_everyone(small_run):
    options = {"privacy.clip_norm": 0.3}
    assert_same_model(
        *(small_run(c, options)[0] for c in ("posts/dp-sgd", "posts/dp-fedavg")), atol=1e-5
    )


def test_dp_sgd_against_a_plain_loop_with_chunks_and_empty_lots(small_run, tiny_encoder, tmp_path):
    from transformers import AutoModel, AutoTokenizer

    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    AutoModel.from_pretrained(tiny_encoder, **no_dropout).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny_encoder).save_pretrained(tmp_path)
    folder, result = small_run(
        "posts/encoder",
        encoder_options(str(tmp_path), max_chunks=3)
        | {"model.optimizer": "sgd", "model.learning_rate": 0.1, "model.dropout": 0}
        | {"data.train_samples": 12, "trainer.batch_size": 2, "trainer.epochs": 3}
        | {"privacy.epsilon": 50, "privacy.clip_norm": 0.05, "seed": 1}
        | {"trainer.class_weights": "none"},
    )
    config, examples, model = rebuild(folder)
    weights = list(model.parameters())
    plan = privacy_plan(config, 12, None, sum(map(torch.numel, weights)))
    lots = [plan.sampler.cohort(step).tolist() for step in range(1, 19)]
    assert min(map(len, lots)) == 0
    for step, lot in enumerate(lots, 1):
        flat = torch.nn.utils.parameters_to_vector(weights).detach()
        summed = -torch.from_numpy(plan.server_noise(len(flat), step)).float()
        for user in lot:
            loss = model.training_step(examples[[user]], 0)
            gradient = torch.cat([part.ravel() for part in torch.autograd.grad(loss, weights)])
            assert gradient.norm() > 0.05
            summed += gradient * 0.05 / gradient.norm()
        torch.nn.utils.vector_to_parameters(flat - 0.1 * summed / 2, weights)
    torch.testing.assert_close(saved_weights(folder), dict(model.state_dict()), atol=1e-5, rtol=0)
    (release,) = result["privacy"]["releases"]
    assert (release["count"], release["sampling_rate"]) == (18, 2 / 12)


@pytest.mark.parametrize(
    ("config", "options", "sensitivity", "adders"),
    [
        ("posts/dp-sgd", {}, 1, 1),
        ("posts/dp-fedavg", {}, 1, 1),
        ("posts/dp-fedavg", {"privacy.trust": "local"}, 2, 39),
        ("posts/dp-sgd", {"privacy.noise": "secure"}, 1, 1),
    ],
)
def test_the_released_model_holds_the_ledgers_noise(
    small_run, config, options, sensitivity, adders
):
    wide = {"features.buckets": 50_000, "privacy.clip_norm": 0.5}
    folder, result = small_run(config, options | wide)
    (release,) = result["privacy"]["releases"]
    each = release["noise_multiplier"] * sensitivity * 0.5
    declared = each * (adders * release["count"]) ** 0.5 / result["counts"]["train"]
    assert release["count"] == 3
    assert saved_weights(folder)["linear.weight"].std() == pytest.approx(declared, rel=0.015)


@pytest.mark.parametrize("setting", ALL_SETTINGS)
def test_a_module_from_outside_runs_in_every_setting(small_run, setting):
    config, options = ALL_SETTINGS[setting]
    folder, result = small_run(config, options | {"model": "tests.outside.Remembering"})
    saved, initial = saved_weights(folder), rebuild(folder)[2].state_dict()
    assert not torch.equal(saved["layers.0.weight"], initial["layers.0.weight"])
    # Buffers learn from users with no noise, so only plain centralized training may keep them.
    assert saved["seen"].dtype == torch.int64
    assert saved["seen"] == (3 * result["counts"]["train"] if setting == "centralized" else 0)
    assert saved["total"].any() == (setting == "centralized")
    if setting.startswith("dp"):
        spent = [float(row["epsilon"]) for row in read_csv(folder / "metrics.csv")]
        assert np.all(np.diff(spent) > 0)
        assert recomputed(result["privacy"]["releases"]) <= 5
        assert 4.9 < spent[-1] == result["privacy"]["epsilon"] <= 5
    else:
        assert result["privacy"] is None


def test_a_strategy_from_outside(small_run):
    options = {"strategy": "tests.outside.SignStep", "strategy.size": 0.25, "federation.rounds": 1}
    folder, _ = small_run("posts/dp-fedavg", options)
    assert saved_weights(folder)["linear.weight"].abs().unique().tolist() == [0.25]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model.how": "raise"}, "Round 1: .* clients failed.*KeyError: 'cannot train on label 1'"),
        ({"model.how": "nan"}, "clients failed.*update is not finite"),
        ({"model.how": "raise"} | PRIVATE, r"First cause: KeyError \(the node's log"),
    ],
)
def test_failing_clients_stop_the_run_with_the_cause(small_run, options, message):
    with pytest.raises(TrainingError, match=message):
        small_run("posts/fedavg", {"model": "tests.outside.Fragile"} | options)


def test_tolerated_failures_are_counted(small_run):
    options = {"model": "tests.outside.Fragile", "federation.max_failed_share": 0.9}
    cost = small_run("posts/fedavg", options)[1]["cost"]
    assert cost["failed_updates"] > 0
    assert cost["failed_updates"] + cost["client_updates"] == 3 * 27


@pytest.mark.parametrize("config", ["posts/dp-fedavg", "posts/dp-sgd"])
def test_a_non_finite_user_cannot_spoil_a_private_model(small_run, config):
    folder, _ = small_run(config, {"model": "tests.outside.Fragile", "model.how": "nan"})
    assert all(weight.isfinite().all() for weight in saved_weights(folder).values())


def test_a_non_finite_centralized_model_stops_the_run(small_run):
    with pytest.raises(TrainingError, match="no longer finite"):
        small_run("posts/centralized", {"model": "tests.outside.Fragile", "model.how": "nan"})


def test_dp_sgd_refuses_a_module_that_steps_by_itself(small_run):
    with pytest.raises(InputError, match="must take the steps itself"):
        small_run("posts/dp-sgd", {"model": "tests.outside.Manual"})


@pytest.mark.parametrize("config", ["posts/dp-sgd", "posts/dp-fedavg"])
def test_early_stopping_keeps_the_best_model_and_reports_the_planned_epsilon(small_run, config):
    long = {"trainer.epochs": 40, "federation.rounds": 40, "stopping.patience": 2}
    folder, result = small_run(config, long | {"stopping.monitor": "loss"})
    losses = [float(row["validation_loss"]) for row in read_csv(folder / "metrics.csv")]
    best = int(np.argmin(losses)) + 1
    assert result["steps"] == {"kept": best, "done": best + 2}
    assert len(losses) < result["privacy"]["releases"][0]["count"] == 40
    assert 0.99 < result["privacy"]["epsilon"] <= 1

    settings, _, model = rebuild(folder)
    model.load_state_dict(saved_weights(folder))
    corpus = load_corpus(settings.data)
    validation = make_examples(
        split_users(corpus, settings.data, 0).validation, corpus.classes, settings
    )
    assert model.training_step(validation[range(len(validation))], 0).item() == pytest.approx(
        min(losses), rel=1e-5
    )
