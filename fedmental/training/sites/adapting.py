"""Train one site's own model on its own people. It stays there, so it spends no epsilon."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedmental.config.alone import as_pooled
from fedmental.config.settings import Config, StoppingSettings
from fedmental.features.columns import Columns
from fedmental.features.examples import Examples
from fedmental.training.fit import Fit
from fedmental.training.monitor import Monitor, Row
from fedmental.training.sites.ridge import Problem, fit_site
from fedmental.training.state import get_weights, set_weights
from fedmental.training.task import Task
from lightning_modules import CentredClassifier, LinearClassifier


def site_config(config: Config) -> Config:
    """For training at one site, with early stopping on its validation people."""
    stopping = config.stopping
    if stopping.monitor == "none":
        monitor = "anls" if config.features.kind == "prompts" else "loss"
        stopping = StoppingSettings(monitor, stopping.patience or 20)
    trainer = replace(config.trainer, callbacks=[], logger=[], processes=1)
    sites = replace(config.sites, model="joint", as_clients=False)
    return replace(as_pooled(config), stopping=stopping, trainer=trainer, sites=sites)


def adapt(site: Task, from_joint: bool, folder: Path) -> float | None:
    """Changes `site.model`. Returns how far it leans on the joint one, where that has a meaning."""
    train = site.train
    if not train:
        return 1.0 if from_joint else None
    if type(site.model) in (CentredClassifier, LinearClassifier):
        assert isinstance(train, Examples | Columns)
        lean = _fit_linear(site.model.cpu(), train, from_joint)
        return round(lean, 3) if from_joint else None
    _fine_tune(site, from_joint, folder)
    return None


@torch.no_grad()
def _fit_linear(model: Any, train: Examples | Columns, from_joint: bool) -> float:
    layer = model if isinstance(model, CentredClassifier) else model.linear
    people = np.arange(len(train))
    allowed = np.ones((len(train), len(layer.bias)), dtype=bool)
    if isinstance(train, Columns):
        _, people = np.unique([one.respondent.person for one in train.samples], return_inverse=True)
        allowed = train.tensors["allowed"].numpy()
    problem = Problem(_features(model, train, from_joint), train.labels.numpy(), allowed, people)
    joint = torch.column_stack([layer.weight, layer.bias]).double().numpy()
    weights, lean = fit_site(problem, joint if from_joint else None)
    layer.weight.copy_(torch.from_numpy(weights[:, :-1]))
    layer.bias.copy_(torch.from_numpy(weights[:, -1]))
    return lean


def _features(model: Any, train: Examples | Columns, from_joint: bool) -> Any:
    is_centred = isinstance(model, CentredClassifier)
    if isinstance(train, Examples) and not is_centred and train.sparse_rows is not None:
        return train.sparse_rows
    inputs, _ = train[range(len(train))]
    if is_centred and not from_joint:
        model.centre_on(inputs)
    return (model.directions(inputs) if is_centred else inputs).numpy()


def _fine_tune(site: Task, from_joint: bool, folder: Path) -> None:
    """Cross-validation would cost too much here, so the site's validation people judge."""
    stopping = site.config.stopping
    if not site.validation:
        if from_joint:
            return
        stopping = StoppingSettings("none")
    start = get_weights(site.model)
    before = site.validate() if from_joint else {}
    validate = site.validate if site.validation else dict
    monitor = Monitor(site.model, validate, stopping, lambda step, row: None)
    Fit(site).run(monitor, folder)
    if _is_better(before, monitor.best_scores, stopping):
        set_weights(site.model, start)


def _is_better(one: Row, other: Row, stopping: StoppingSettings) -> bool:
    name = stopping.monitor
    if name not in one or name not in other:
        return False
    return one[name] < other[name] if stopping.seeks_minimum else one[name] > other[name]
