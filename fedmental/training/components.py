"""Build the model and the strategy that a config names."""

import inspect
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import torch
from lightning import LightningModule

from fedmental.config.settings import Component, Config
from fedmental.config.supplying import supplied_to, unset_arguments
from fedmental.errors import InputError
from fedmental.training.layers import make_dense, materialise
from fedmental.training.split.activation_noise import protect_activations
from lightning_modules import SplitLanguageModel
from lightning_modules.pretrained import PretrainedError
from strategies import FedAvg, Rule
from strategies.stock import Stock


def build_model(config: Config, offered: Mapping[str, Any]) -> LightningModule:
    """The same seed gives the same initial weights, in every setting and on every node.

    `offered` is what the data tells a model, such as `num_features` and `num_classes`.
    """
    if config.task == "surveys":
        clients = {"num_clients": config.shards.clients, "label_holder": config.split.labels}
        offered = {**clients, **offered}
    torch.manual_seed(config.seed)
    model_class = resolve_name(config.model.class_path)
    model = _build("model", config.model, supplied_to(model_class, config, offered), offered)
    materialise(model, offered)
    make_dense(model, config)
    if config.setting != "prompted" and not any(w.requires_grad for w in model.parameters()):
        raise InputError(f"{config.model.class_path}: has no trainable weights. Unfreeze some.")
    if config.task == "surveys":
        _suit_to_surveys(model, config)
    return model


def _suit_to_surveys(model: LightningModule, config: Config) -> None:
    if isinstance(model, SplitLanguageModel) != (config.setting == "split"):
        raise InputError(
            f"{config.model.class_path}: does not suit the setting {config.setting}. "
            "SplitLanguageModel is for split runs, and only for them."
        )
    if config.features.kind == "prompts" and not hasattr(model, "generate"):
        raise InputError(f"{config.model.class_path}: has no `generate`, so cannot answer prompts.")
    if isinstance(model, SplitLanguageModel):
        protect_activations(model, config)


def build_strategy(config: Config, offered: Mapping[str, Any]) -> FedAvg:
    """One of Flower's own comes wrapped, so that it runs inside our round."""
    component = config.strategy
    strategy_class = resolve_name(component.class_path)
    strategy: FedAvg
    if issubclass(strategy_class, FedAvg):
        named = inspect.signature(strategy_class).parameters
        supplied = {name: offered[name] for name in named if name in offered}
        strategy = _build("strategy", component, supplied, offered)
    else:
        strategy = Stock(lambda start: _stock(component, start), config.seed)
    if config.federation.client_rule:
        _give_rule(strategy, config)
    return strategy


def _stock(component: Component, start: Any) -> Any:
    named = inspect.signature(resolve_name(component.class_path)).parameters
    takes_any = any(one.kind is one.VAR_KEYWORD for one in named.values())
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
