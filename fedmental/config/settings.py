"""Every option, as frozen dataclasses. Their docstrings are the command line's help."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from fedmental.config.inputs import DataSettings as DataSettings
from fedmental.config.inputs import FeatureSettings as FeatureSettings
from fedmental.config.inputs import as_list as as_list
from fedmental.config.privacy import (
    AggregationSettings,
    PrivacySettings,
)
from fedmental.config.sections import (
    Component,
    DecisionSettings,
    Plugin,
    SiteSettings,
    require,
    require_positive,
)
from fedmental.config.surveys import PromptSettings, ShardSettings, SplitSettings

CONFIG_FORMAT = 4
KNOWN_FORMATS = (1, 2, 3, 4)
FOR_STORED_MODELS = (
    "characters",
    "share_items",
    "global_attention",
    "standard_cosines",
    "keep_placeholders",
    "ordered_labels",
    "may_be_empty",
)
"""Options that the runs of earlier releases need, and that the help leaves out."""
DEVICE_PATTERN = r"cpu|cuda(:[0-9]{1,3})?"

_LIMITS = ("limit_train_batches", "limit_val_batches", "limit_test_batches")
# Logged values with these words are better when lower.
_COSTS = {"error", "err", "nll", "ce", "mse", "mae", "rmse", "brier", "perplexity", "ppl"}
_COSTS |= {"ece", "mape", "fpr", "fnr", "eer", "erde", "distance", "entropy", "latency", "cost"}
_COSTS |= {"false", "fp", "fn", "fdr", "miss", "missed", "misclassification", "errors", "delay"}
_COSTS |= {"kl", "divergence", "regret", "disparity"}

Setting = Literal["centralized", "federated", "split", "prompted"]
PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]


@dataclass(frozen=True)
class TrainerSettings:
    """Centralized training, and the hardware of every setting.

    Args:
        epochs: The most passes over the training users.
        batch_size: Users or samples in one step (under DP-SGD, on average) and scoring batch.
        device: Where models run: `cpu`, `cuda`, or one GPU such as `cuda:1`.
        processes: Share each centralized batch among this many, by DDP; with `cuda`, a GPU each.
        precision: `bf16-mixed` computes in bfloat16 and keeps float32 weights.
        gradient_clip_val: Clip each step's gradient to this. It gives no privacy.
        gradient_clip_algorithm: Clip its `norm`, or each `value`.
        accumulate_grad_batches: Take one step for this many batches.
        class_weights: `balanced` makes each class weigh the same in the loss; `auto` does so if one
            is rare; or a list, or `none`. In a private run, counting the classes is a release.
        callbacks: Lightning callbacks, each a `class_path` and `init_args`.
        logger: Lightning loggers, likewise. They add to metrics.csv and W&B.
        max_steps: Stop after this many steps. For centralized and split runs with no epsilon.
        limit_train_batches: Use only so many batches of each epoch, or this share. Likewise.
        limit_val_batches: Score only so many batches of validation people, or this share of them.
        limit_test_batches: The same for test people.
        fast_dev_run: Try the config on one batch of each kind, or on so many, with no W&B.
        profiler: Lightning's. It writes its summary to lightning/ in the run folder.
    """

    epochs: int = 50
    batch_size: int = 32
    device: str = "cpu"
    processes: int = 1
    precision: Literal["32-true", "bf16-mixed"] = "32-true"
    gradient_clip_val: float | None = None
    gradient_clip_algorithm: Literal["norm", "value"] = "norm"
    accumulate_grad_batches: int = 1
    class_weights: Literal["auto", "balanced", "none"] | list[float] = "auto"
    callbacks: list[Any] = field(default_factory=list)
    logger: list[Any] = field(default_factory=list)
    max_steps: int | None = None
    limit_train_batches: int | float | None = None
    limit_val_batches: int | float | None = None
    limit_test_batches: int | float | None = None
    fast_dev_run: bool | int = False
    profiler: Literal["simple", "advanced", "pytorch"] | None = None

    def __post_init__(self) -> None:
        require_positive(self, "trainer", "epochs", "batch_size", "processes")
        require_positive(self, "trainer", "gradient_clip_val", "accumulate_grad_batches")
        require_positive(self, "trainer", "max_steps", *_LIMITS)
        require(self.fast_dev_run >= 0, "trainer.fast_dev_run", self.fast_dev_run, "0 or more")
        for name in _LIMITS:
            limit, rule = getattr(self, name), "a whole number of batches, or a share up to 1.0"
            require(not isinstance(limit, float) or limit <= 1, f"trainer.{name}", limit, rule)
        weights = self.class_weights
        are_positive = isinstance(weights, str) or all(0 < one < math.inf for one in weights)
        require(are_positive, "trainer.class_weights", weights, "above 0")
        is_device = bool(re.fullmatch(DEVICE_PATTERN, self.device))
        require(is_device, "trainer.device", self.device, "cpu, cuda, or one GPU such as cuda:1")
        rule = "cuda with several --trainer.processes, which take a GPU each"
        require(self.processes == 1 or ":" not in self.device, "trainer.device", self.device, rule)

    @property
    def device_type(self) -> str:
        """`cpu` or `cuda`."""
        return self.device.partition(":")[0]

    @property
    def gpu_number(self) -> int:
        """The number in `cuda:1`, or else 0."""
        return int(self.device.partition(":")[2] or 0)


def is_a_cost(score: str) -> bool:
    """Whether a score is better when lower, by its name."""
    return not _COSTS.isdisjoint(re.findall("[a-z]+", score.lower())) or "loss" in score.lower()


@dataclass(frozen=True)
class StoppingSettings:
    """Which epoch or round is kept, and when to stop. Judged on validation users only.

    Args:
        monitor: A validation score, such as `loss`, `macro_f1`, `auroc`, `auprc` or `anls`, or
            anything that the module logs; `none` trains to the end and keeps the last.
        patience: Stop after this many epochs or rounds with no improvement; null never stops.
        mode: Whether the best is the `min` or the `max`. Null takes the minimum of a loss or error.
    """

    monitor: str = "loss"
    patience: int | None = None
    mode: Literal["min", "max"] | None = None

    @property
    def seeks_minimum(self) -> bool:
        """Whether the monitored score is better when lower."""
        return self.mode == "min" if self.mode else is_a_cost(self.monitor)

    def __post_init__(self) -> None:
        require_positive(self, "stopping", "patience")


@dataclass(frozen=True)
class FederationSettings:
    """Federated training, with every training user, or each shard of a survey, as a client.

    Args:
        rounds: The most rounds.
        fraction: The share of users who train in a round.
        local_epochs: Passes that a user makes over their own history in a round.
        weighting: Average updates with `equal` weights, or by posts or samples (`examples`).
        max_failed_share: Stop when more than this share of a round's users fail.
        nodes: Flower clients that share the hosting of users; null gives each user their own.
        runtime: Flower's simulation engine (`ray`), or the same apps `in-process`.
        ray_address: A running Ray cluster's head, as host:port. Null starts Ray on this machine.
        client_loop: `trainer` builds a Lightning Trainer for each user; `auto` only if needed.
        client_rule: Your own class, which says what each client sends: see
            docs/how-to/extending.md.
        local_weights: Layers or weights that stay with each site, by name, such as `norm` or
            `layers.*.bias`. Each site's own model is then scored.
    """

    rounds: int = 100
    fraction: float = 0.7
    local_epochs: int = 1
    weighting: Literal["equal", "examples"] = "equal"
    max_failed_share: float = 0.1
    nodes: int | None = 4
    runtime: Literal["in-process", "ray"] = "in-process"
    ray_address: str | None = None
    client_loop: Literal["auto", "trainer"] = "auto"
    client_rule: Plugin = None
    local_weights: list[str] | str | None = None

    def __post_init__(self) -> None:
        require_positive(self, "federation", "rounds", "local_epochs", "nodes")
        require(0 < self.fraction <= 1, "federation.fraction", self.fraction, "in (0, 1]")
        address, rule = self.ray_address, "null unless --federation.runtime is ray"
        require(self.runtime == "ray" or not address, "federation.ray_address", address, rule)
        share = self.max_failed_share
        require(0 <= share < 1, "federation.max_failed_share", share, "in [0, 1)")


@dataclass(frozen=True)
class WandbSettings:
    """Weights & Biases, which gets aggregate scores and hyperparameters only.

    Args:
        mode: Only `online` sends anything. Null follows WANDB_MODE, or else is `offline`.
        project: The W&B project.
        group: Runs with one group stand together. A sweep sets it.
        entity: The W&B user or team. Null takes your default.
        name: What W&B calls the run. Null takes --name.
        tags: The run's tags.
    """

    mode: Literal["offline", "online", "disabled"] | None = None
    project: str = "fedmental"
    group: str | None = None
    entity: str | None = None
    name: str | None = None
    tags: list[str] | str | None = None

    @property
    def chosen_mode(self) -> str:
        """The mode that applies."""
        return self.mode or os.environ.get("WANDB_MODE") or "offline"


@dataclass(frozen=True)
class Config:
    """Everything that decides a run."""

    name: str
    setting: Setting
    seed: int
    data: DataSettings
    features: FeatureSettings
    model: Component
    trainer: TrainerSettings
    stopping: StoppingSettings
    federation: FederationSettings
    strategy: Component
    privacy: PrivacySettings
    aggregation: AggregationSettings
    prompts: PromptSettings
    shards: ShardSettings
    split: SplitSettings
    wandb: WandbSettings
    decision: DecisionSettings = field(default_factory=DecisionSettings)
    supply: dict[str, str] = field(default_factory=dict)
    sites: SiteSettings = field(default_factory=SiteSettings)

    @property
    def task(self) -> Literal["posts", "surveys"]:
        """The kind of data, which follows from the kind of features."""
        return "surveys" if self.features.kind in ("prompts", "columns", "answers") else "posts"

    @property
    def trains_a_joint_model(self) -> bool:
        """Whether one model is trained on everybody, and not only prompted or one a site."""
        return self.setting != "prompted" and self.sites.model != "alone"

    @property
    def is_masked(self) -> bool:
        """Whether secure aggregation hides each node's sum from the server."""
        return self.aggregation.secure or self.privacy.trust == "distributed"

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, "seed", self.seed, "between 0 and 4294967295")
        self.data.check_suits(self.task)
        self._check_setting()
        rule = "cuda under Ray, which gives each worker its GPU"
        is_placed = self.federation.runtime == "ray" and self.trainer.gpu_number
        require(not is_placed, "trainer.device", self.trainer.device, rule)
        self._check_sites()

    def _check_setting(self) -> None:
        setting, prompted = self.setting, self.features.kind == "prompts"
        rule = "centralized or federated unless --features.kind is prompts"
        require(prompted or setting in ("centralized", "federated"), "setting", setting, rule)
        require(not prompted or bool(self.prompts.model), "prompts.model", "not set", "a model")
        shots, labels, monitor = self.prompts.shots, self.split.labels, self.stopping.monitor
        require(setting == "prompted" or not shots, "prompts.shots", shots, "0 in a trained run")
        rule = "server unless the setting is split"
        require(setting == "split" or labels == "server", "split.labels", labels, rule)
        count, rule = self.trainer.processes, "1 unless the run is centralized, with no epsilon"
        pooled = setting == "centralized" and self.privacy.epsilon is None
        require(pooled or count == 1, "trainer.processes", count, rule)
        bound, rule = self.split.clip_norm, "null unless the setting is split"
        require(setting == "split" or bound is None, "split.clip_norm", bound, rule)
        share = self.federation.fraction
        require(setting != "split" or share == 1, "federation.fraction", share, "1 in a split run")
        for name in ("gradient_clip_val", "accumulate_grad_batches"):
            value = getattr(self.trainer, name)
            is_default = value == getattr(TrainerSettings(), name)
            rule = "left out in a split run, where the server steps as each batch arrives"
            require(setting != "split" or is_default, f"trainer.{name}", value, rule)
        for name in ("max_steps", "limit_train_batches"):
            value, option = getattr(self.trainer, name), f"trainer.{name}"
            rule = "left out in a federated run: limit --federation.rounds or --data.train_samples"
            require(value is None or setting != "federated", option, value, rule)
            rule = "left out with an epsilon, whose noise is sized for whole --trainer.epochs"
            require(value is None or self.privacy.epsilon is None, option, value, rule)
        own_rule = self.federation.client_rule
        rule = "left out unless the setting is federated"
        require(setting == "federated" or not own_rule, "federation.client_rule", own_rule, rule)
        is_unscored = monitor == "loss" if prompted else (self.task, monitor) == ("posts", "anls")
        require(not is_unscored, "stopping.monitor", monitor, f"a score of {self.task}")

    def _check_sites(self) -> None:
        sites = self.sites
        column = self.data.site_column
        require(
            not (column and sites.count), "sites.count", sites.count, "left out with a site column"
        )
        staying = self.federation.local_weights
        rule = "left out unless the run is federated, with --sites.as_clients true and no epsilon"
        are_clients = self.setting == "federated" and sites.as_clients and not self.privacy.epsilon
        require(are_clients or not staying, "federation.local_weights", staying, rule)
        if sites.model != "joint":
            rule = "centralized or federated where sites have models of their own"
            require(self.setting in ("centralized", "federated"), "setting", self.setting, rule)
