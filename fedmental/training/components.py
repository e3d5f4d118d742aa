"""Build the model and the strategy that a config names."""

import inspect
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import torch
from flwr.serverapp.strategy import Strategy
from lightning import LightningModule
from torch.nn.parameter import is_lazy

from fedmental.config.classes import supplied_to, unset_arguments
from fedmental.config.settings import Component, Config
from fedmental.errors import InputError
from fedmental.privacy.activation_noise import protect_activations
from fedmental.privacy.mechanism import mechanism_of
from lightning_modules import SplitLanguageModel
from lightning_modules.pretrained import PretrainedError
from strategies import FedAvg, Rule
from strategies.flower_adapter import FlowerAdapter


def materialise(model: LightningModule, offered: Mapping[str, Any], kind: str) -> None:
    """Give lazy layers their shapes, from a row of zeros so that they see nobody's data."""
    if _lazy_layer(model) and "num_features" in offered:
        inputs: Any = torch.zeros(1, offered["num_features"])
        if kind == "sequence":
            mask = torch.ones(1, 1, dtype=torch.bool)
            inputs = {"posts": inputs[None], "mask": mask, "times": torch.zeros(1, 1)}
        modes = [(layer, layer.training) for layer in model.modules()]
        with torch.no_grad():
            model.eval()(inputs)
        for layer, training in modes:
            layer.training = training
    layer_name = _lazy_layer(model)
    if layer_name:
        raise InputError(
            f"{type(model).__name__}: the layer `{layer_name}` is lazy, and its shape is not known "
            "before training. Replace it with one that is given its sizes."
        )


def _lazy_layer(model: LightningModule) -> str | None:
    lazy = (name for name, weight in model.named_parameters() if is_lazy(weight))
    return next((name.rpartition(".")[0] or name for name in lazy), None)


def make_dense(model: LightningModule, config: Config) -> None:
    """Give sparse embeddings dense gradients, which can be clipped, noised and corrected."""
    sparse = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag) and layer.sparse
    }
    if not sparse:
        return
    if "SparseAdam" not in model.configure_optimizers.__code__.co_names:
        for layer in sparse.values():
            layer.sparse = False
    elif mechanism_of(config).noises_updates and config.setting == "centralized":
        raise InputError(
            f"{type(model).__name__}: the layer `{min(sparse)}` has sparse gradients, and DP-SGD "
            "noises every weight. Use Adam in place of SparseAdam."
        )


def build_model(config: Config, offered: Mapping[str, Any]) -> LightningModule:
    """Build the config's model.

    The same seed gives the same initial weights, in every setting and on every node.

    `offered` is what the data tells a model, such as `num_features` and `num_classes`.
    """
    if config.task == "surveys":
        clients = {"num_clients": config.shards.clients, "label_holder": config.split.labels}
        offered = {**clients, **offered}
    torch.manual_seed(config.seed)
    model_class = resolve_name(config.model.class_path)
    model = _build("model", config.model, supplied_to(model_class, config, offered), offered)
    materialise(model, offered, config.features.kind)
    make_dense(model, config)
    for part in () if config.features.global_attention else model.modules():
        vars(part)["uses_global_attention"] = False
    if config.setting != "prompted" and not any(w.requires_grad for w in model.parameters()):
        raise InputError(f"{config.model.class_path}: has no trainable weights. Unfreeze some.")
    if isinstance(model, SplitLanguageModel) != (config.setting == "split"):
        raise InputError(
            f"{config.model.class_path}: does not suit the setting {config.setting}. "
            "SplitLanguageModel is for split runs, and only for them."
        )
    if config.features.kind == "prompts" and not hasattr(model, "generate"):
        raise InputError(f"{config.model.class_path}: has no `generate`, so cannot answer prompts.")
    if isinstance(model, SplitLanguageModel):
        protect_activations(model, config)
    return model


def build_strategy(config: Config, offered: Mapping[str, Any]) -> FedAvg:
    """Build the config's strategy. One of Flower's own is wrapped in a `FlowerAdapter`."""
    component = config.strategy
    strategy_class = resolve_name(component.class_path)
    strategy: FedAvg
    if issubclass(strategy_class, FedAvg):
        named = inspect.signature(strategy_class).parameters
        supplied = {name: offered[name] for name in named if name in offered}
        strategy = _build("strategy", component, supplied, offered)
    else:
        strategy = FlowerAdapter(lambda start: _flower_strategy(component, start), config.seed)
    if config.federation.client_rule:
        _give_rule(strategy, config)
    return strategy


def _flower_strategy(component: Component, start: Any) -> Any:
    built = resolve_name(component.class_path)
    named = inspect.signature(built).parameters
    takes_any = any(one.kind is one.VAR_KEYWORD for one in named.values())
    takes_any = takes_any and not issubclass(built, Strategy)
    supplied = {"initial_parameters": start} if "initial_parameters" in named or takes_any else {}
    return _build("strategy", component, supplied, {})


def _give_rule(strategy: FedAvg, config: Config) -> None:
    rule = Component.of(config.federation.client_rule, "federation.client_rule")
    if type(strategy).client_rule is not FedAvg.client_rule or strategy.budget_shares:
        raise InputError(
            f"--federation.client_rule: {config.strategy.class_path} has a client rule of its "
            "own. Leave the option out, or choose another --strategy."
        )
    if not hasattr(_build("federation.client_rule", rule, {}, {}), "update"):
        raise InputError(f"{rule.class_path}: is not a client rule. Give it `update(client)`.")
    strategy.given_rule = Rule(rule.class_path, rule.init_args)


def _build(
    option: str, component: Component, supplied: dict[str, Any], offered: Mapping[str, Any]
) -> Any:
    """Instantiate a component, and turn its errors into an InputError that names the option."""
    built = component.resolve()
    arguments = component.init_args | supplied
    unset = unset_arguments(built, arguments)
    if unset and option == "model":
        known = ", ".join(f"{k} ({v})" for k, v in offered.items() if isinstance(v, int | str))
        raise InputError(
            f"{component.class_path}: needs `{unset[0]}`. Give --model.{unset[0]}, or let the data "
            f"with --supply '{{{unset[0]}: NAME}}', where NAME is one of: {known}. Check too that "
            "--features.kind suits the model."
        )
    try:
        return built(**arguments)
    except PretrainedError as error:
        raise InputError(str(error)) from error
    except (TypeError, ValueError) as error:
        suits = ", and that --features.kind suits the model" if option == "model" else ""
        raise InputError(f"{component.class_path}: {error}. Check its init_args{suits}.") from error
