"""What a Lightning user expects of their own module, callbacks and loggers, in every setting."""

import lightning
import pytest
import pytorch_lightning
import torch
from lightning.pytorch import callbacks
from torch import nn
from torch.nn import functional

import fedmental
from fedmental import InputError
from tests.support import assert_same_model, read_csv, saved_weights

SETTINGS = ["posts/centralized", "posts/fedavg", "posts/dp-fedavg", "posts/dp-sgd"]
FEW = {"data.synthetic_users": 30, "federation.fraction": 0.2}
RATES = []
SEEN = []


class Plain(lightning.LightningModule):
    def __init__(self, num_features: int, num_classes: int):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Linear(num_features, num_classes)

    def forward(self, inputs):
        return self.net(inputs)

    def training_step(self, batch, batch_idx):
        self.log("train_ones", torch.ones(()))
        return functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", functional.cross_entropy(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


@pytest.mark.parametrize("config", SETTINGS)
def test_what_a_module_logs_reaches_the_metrics_and_can_be_monitored(small_run, config):
    folder, result = small_run(config, {"model": Plain, "stopping.monitor": "val_loss"})
    rows = read_csv(folder / "metrics.csv")
    own = [float(row["val_loss"]) for row in rows]
    assert own == pytest.approx([float(row["validation_loss"]) for row in rows], rel=1e-4)
    assert result["steps"]["kept"] == 1 + own.index(min(own))
    assert ("train_loss" in rows[0]) == ("train_ones" in rows[0]) == (not result["privacy"])
    assert result["privacy"] or float(rows[0]["train_ones"]) == 1


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("posts/centralized", {}),
        ("posts/fedavg", {}),
        ("posts/fedavg", {"federation.client_loop": "trainer"} | FEW),
        ("posts/fedavg", {"trainer.gradient_clip_val": 9}),
        ("posts/fedavg", {"aggregation.secure": True}),
    ],
)
def test_the_first_training_loss_of_a_model_at_zero_is_log_2(small_run, config, options):
    rows = read_csv(small_run(config, options)[0] / "metrics.csv")
    assert float(rows[0]["train_loss"]) == pytest.approx(0.6931, abs=1e-3)


def test_monitoring_what_nothing_logs_lists_the_choices(small_run):
    with pytest.raises(InputError, match=r"Choose from: .*val_loss"):
        small_run("posts/fedavg", {"model": Plain, "stopping.monitor": "val_los"})


@pytest.mark.parametrize("config", ["surveys/lora", "surveys/fedavg", "surveys/split"])
def test_language_models_log_both_losses(survey_run, config):
    (row,) = read_csv(survey_run(config, {"data.train_samples": 12})[0] / "metrics.csv")
    assert float(row["train_loss"]) > 0 < float(row["validation_loss"])


@pytest.mark.parametrize("config", SETTINGS)
def test_stock_callbacks_and_a_csv_logger(small_run, config, tmp_path):
    stop = {"monitor": "validation_loss", "patience": 1, "min_delta": 99.0}
    options = {
        "model": Plain,
        "trainer.logger": {"class_path": "CSVLogger", "init_args": {"save_dir": tmp_path}},
        "trainer.callbacks": [
            {"class_path": callbacks.EarlyStopping, "init_args": stop},
            {"class_path": "ModelCheckpoint", "init_args": {"dirpath": tmp_path / "kept"}},
        ],
    }
    folder, result = small_run(config, options)
    assert result["steps"]["done"] == 2
    logged = read_csv(next(tmp_path.glob("lightning_logs/*/metrics.csv")))
    for name in ("val_loss", "validation_macro_f1"):
        theirs = [float(row[name]) for row in logged if row[name]]
        assert theirs == pytest.approx([float(r[name]) for r in read_csv(folder / "metrics.csv")])
    reloaded = Plain.load_from_checkpoint(next((tmp_path / "kept").iterdir()))
    torch.testing.assert_close(dict(reloaded.state_dict()), saved_weights(folder))
    fedmental.run(folder / "config.yaml", out=tmp_path / "again")
    assert_same_model(folder, tmp_path / "again", atol=0)


class Peeking(lightning.Callback):
    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        SEEN.append(len(batch[1]))

    def on_validation_end(self, trainer, pl_module):
        SEEN.append("validated")


@pytest.mark.parametrize("config", SETTINGS)
def test_a_callback_sees_training_batches_unless_the_run_is_private(small_run, config):
    SEEN.clear()
    options = FEW | {"trainer.callbacks": [Peeking]}
    if "dp" in config:
        with pytest.raises(InputError, match="Peeking would see training data"):
            small_run(config, options)
        assert not SEEN
        return
    _, result = small_run(config, options)
    assert SEEN.count("validated") == 3
    users = sum(one for one in SEEN if one != "validated")
    assert users == (result["cost"]["client_updates"] or 3 * result["counts"]["train"])


@pytest.mark.parametrize("config", ["posts/centralized", "posts/fedavg", "posts/dp-sgd"])
def test_gradient_clipping_bounds_a_step(small_run, config):
    options = {"trainer.gradient_clip_val": 1e-3, "model.learning_rate": 1.0}
    folder, _ = small_run(config, options | {"trainer.epochs": 1, "federation.rounds": 1})
    moved = torch.cat([one.ravel() for one in saved_weights(folder).values()]).norm()
    assert 1e-5 < moved <= 1.001e-3


def test_accumulated_batches_equal_one_large_batch(small_run):
    options = {"data.train_samples": 32, "trainer.batch_size": 32}
    halves = {"trainer.batch_size": 16, "trainer.accumulate_grad_batches": 2}
    whole, accumulated = (small_run("posts/centralized", options | o)[0] for o in ({}, halves))
    assert_same_model(whole, accumulated)
    losses = [read_csv(one / "metrics.csv")[-1]["train_loss"] for one in (whole, accumulated)]
    assert float(losses[0]) == pytest.approx(float(losses[1]), rel=1e-5)


class Scheduled(Plain):
    def __init__(self, num_features: int, num_classes: int, kind: str):
        super().__init__(num_features, num_classes)
        self.kind = kind

    def training_step(self, batch, batch_idx):
        RATES.append(self.trainer.optimizers[0].param_groups[0]["lr"])
        return super().training_step(batch, batch_idx)

    def configure_optimizers(self):
        sgd, known = super().configure_optimizers(), torch.optim.lr_scheduler
        if self.kind == "plateau":  # A loss never improves on a first of this size.
            schedule = known.ReduceLROnPlateau(sgd, factor=0.5, patience=0, threshold=0.999)
            return [sgd], [{"scheduler": schedule, "monitor": "val_loss"}]
        steps = self.trainer.estimated_stepping_batches
        schedule = known.LambdaLR(sgd, lambda step: 1 - step / steps)
        return [sgd], [{"scheduler": schedule, "interval": "step"}]


@pytest.mark.parametrize("config", ["posts/centralized", "posts/fedavg", "posts/dp-sgd"])
@pytest.mark.parametrize(
    ("kind", "expected"), [("linear", [1, 0.75, 0.5, 0.25]), ("plateau", [1, 0.5, 0.25])]
)
def test_a_schedule_runs_over_the_whole_run(small_run, config, kind, expected):
    RATES.clear()
    options = {"model": Scheduled, "model.kind": kind, "trainer.epochs": 4, "federation.rounds": 4}
    small_run(config, FEW | options)
    assert list(dict.fromkeys(RATES)) == expected
    assert sorted(RATES, reverse=True) == RATES


def test_a_clients_schedule_goes_on_from_its_local_steps(small_run):
    RATES.clear()
    options = {"model": Scheduled, "model.kind": "linear", "federation.local_epochs": 2}
    small_run("posts/fedavg", options | {"federation.rounds": 2, "federation.fraction": 0.05})
    assert RATES == [1, 0.75] * 2 + [0.5, 0.25] * 2


class Weighted(Plain):
    def __init__(self, num_features: int, num_classes: int, weight: float, by_hand: bool = False):
        super().__init__(num_features, num_classes)
        self.weights, self.by_hand = torch.tensor([1.0, weight]), by_hand
        nn.init.zeros_(self.net.weight)
        nn.init.zeros_(self.net.bias)

    def training_step(self, batch, batch_idx):
        logits, labels = self(batch[0]), batch[1]
        if not self.by_hand:
            return nn.CrossEntropyLoss(self.weights)(logits, labels)
        each = functional.cross_entropy(logits, labels, reduction="none")
        return (self.weights[labels] * each).sum() / self.weights[labels].sum()


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("posts/fedavg", {}),
        ("posts/fedavg", {"federation.client_loop": "trainer"}),
        ("posts/dp-sgd", {"privacy.epsilon": 400, "privacy.clip_norm": 6}),
    ],
)
def test_class_weights_act_on_a_batch_of_one(small_run, config, options, caplog):
    options = options | {"trainer.epochs": 1, "federation.rounds": 1, "federation.fraction": 1.0}
    even, heavy = (
        saved_weights(small_run(config, options | {"model": Weighted, "model.weight": one})[0])
        for one in (1.0, 9.0)
    )
    assert heavy["net.bias"][1] - even["net.bias"][1] > 0.8
    assert "cancel" not in caplog.text


def test_class_weights_that_cancel_get_a_warning(small_run, caplog):
    small_run("posts/fedavg", {"model": Weighted, "model.weight": 9.0, "model.by_hand": True})
    assert "they cancel" in caplog.text


class Layered(Plain):
    def __init__(self, num_features: int, num_classes: int, layer: str):
        super().__init__(num_features, num_classes)
        self.layer = layer
        self.net = {
            "norm": nn.Sequential(nn.BatchNorm1d(num_features), self.net),
            "lazy": nn.LazyLinear(num_classes),
            "sparse": nn.Embedding(num_features, num_classes, sparse=True),
        }[layer]

    def forward(self, inputs):
        if self.layer == "sparse":
            return inputs @ self.net(torch.arange(inputs.shape[1]))
        return self.net(inputs)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


@pytest.mark.parametrize("config", SETTINGS)
@pytest.mark.parametrize("layer", ["norm", "lazy", "sparse"])
def test_an_awkward_layer_trains_or_is_named(small_run, config, layer, caplog):
    options = {"model": Layered, "model.layer": layer, "trainer.batch_size": 19}  # 39 users.
    if layer == "norm" and config != "posts/centralized":
        with pytest.raises(InputError, match=r"`net.0` is a BatchNorm.*LayerNorm"):
            small_run(config, options)
    else:
        small_run(config, options)
        assert "moved no weight" not in caplog.text


class Thawing(Plain):
    def __init__(self, num_features: int, num_classes: int):
        super().__init__(num_features, num_classes)
        self.net.weight.requires_grad_(False)

    def on_train_epoch_start(self):
        self.net.weight.requires_grad_(self.current_epoch >= 1)


@pytest.mark.parametrize("config", SETTINGS)
def test_a_module_may_unfreeze_weights(small_run, config, caplog):
    first, last = (
        saved_weights(small_run(config, FEW | {"model": Thawing} | steps)[0])["net.weight"]
        for steps in ({"trainer.epochs": 1, "federation.rounds": 1}, {})
    )
    assert torch.equal(first, last) == ("fedavg" in config) == ("never learn" in caplog.text)


class Finetuning(Plain):
    def __init__(self, num_features: int, num_classes: int):
        super().__init__(num_features, num_classes)
        self.backbone = nn.Linear(num_features, num_features)

    def forward(self, inputs):
        return self.net(self.backbone(inputs))

    def configure_callbacks(self):
        return callbacks.BackboneFinetuning(unfreeze_backbone_at_epoch=1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.net.parameters(), lr=1.0)


def test_a_backbone_that_a_callback_thaws_learns_in_every_later_round(small_run):
    options = FEW | {"model": Finetuning}
    runs = [small_run("posts/fedavg", options | {"federation.rounds": n})[0] for n in (2, 3)]
    assert not torch.equal(*(saved_weights(run)["backbone.weight"] for run in runs))


class Still(Plain):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.0)


@pytest.mark.parametrize("config", ["posts/centralized", "posts/fedavg"])
def test_training_that_moves_no_weight_gets_a_warning(small_run, config, caplog):
    small_run(config, {"model": Still})
    assert "moved no weight" in caplog.text


def test_a_module_names_its_arguments_as_it_likes(small_run):
    class Local(Plain):
        def __init__(self, width: int, n_classes: int, encoder: str = "a", checkpoint: int = 0):
            super().__init__(width, n_classes)
            SEEN[:] = width, n_classes, encoder, checkpoint

    with pytest.raises(InputError, match="width"):
        small_run("posts/centralized", {"model": Local})
    small_run("posts/centralized", {"model": Local, "model.width": 64, "model.encoder": "gru"})
    assert SEEN == [64, 2, "gru", 0]
    model = {"class_path": Local, "init_args": {"checkpoint": 3}}
    small_run("posts/fedavg", {"model": model, "supply": {"width": "num_features"}})
    assert SEEN == [64, 2, "a", 3]


class Old(pytorch_lightning.LightningModule):
    pass


def test_a_module_of_the_old_package_is_told_what_to_import(small_run):
    with pytest.raises(InputError, match="Import from `lightning`"):
        small_run("posts/centralized", {"model": Old})
