"""The task that a config describes."""

from fedmental.config.settings import Config
from fedmental.tasks.posts import PostsTask
from fedmental.tasks.surveys import SurveysTask


def task_class(config: Config) -> type[PostsTask | SurveysTask]:
    return SurveysTask if config.task == "surveys" else PostsTask
