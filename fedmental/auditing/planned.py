"""A run as it stood before its first step, which is where the attacks begin."""

from pathlib import Path
from typing import Any, Protocol

from lightning import LightningModule

from fedmental.config.settings import Config
from fedmental.tasks.posts import PostsTask
from fedmental.tasks.surveys import SurveysTask
from fedmental.training.fit import Fit


class Planned(Protocol):
    """Whatever trains under a privacy plan."""

    model: LightningModule
    strategy: Any
    plan: Any

    @property
    def train(self) -> Any: ...

    def build_model(self) -> LightningModule: ...


class PlannedTask(PostsTask):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        fit = Fit(self)
        self.strategy = fit.strategy
        self.plan = fit.plan


class PlannedSurveys(SurveysTask):
    def __init__(self, config: Config, begun: Path | None = None) -> None:
        super().__init__(config, begun)
        fit = Fit(self) if config.trains_by_person else None
        self.strategy = fit.strategy if fit else None
        self.plan = fit.plan if fit else None
