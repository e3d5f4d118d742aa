"""A posts run as it stood before its first step, which is where the attacks begin."""

from fedmental.config.settings import Config
from fedmental.tasks.posts import PostsTask
from fedmental.training.fit import Fit


class PlannedTask(PostsTask):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        fit = Fit(self)
        self.strategy = fit.strategy
        self.plan = fit.plan
