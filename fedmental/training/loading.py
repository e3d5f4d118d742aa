"""A process other than the run's own reads the data itself: no user's data goes in a message."""

from lightning import LightningModule

from fedmental.config.settings import Config
from fedmental.features.examples import Examples, examples_by_side
from fedmental.features.survey_inputs import Shards, survey_featuriser
from fedmental.partitioning.respondents import split_surveys
from fedmental.partitioning.users import split_users
from fedmental.records.loading import load_corpus
from fedmental.records.surveys.loading import load_surveys
from fedmental.training.components import build_model, build_survey_model


def training_side(config: Config) -> tuple[Examples | Shards, LightningModule]:
    if config.task == "surveys":
        surveys = load_surveys(config.data)
        split = split_surveys(surveys, config)
        inputs = survey_featuriser([one.schema for one in surveys.surveys], [], config)(split.train)
        shards = Shards(inputs, split.shards, config.trainer.batch_size)
        return shards, build_survey_model(config, inputs)
    corpus = load_corpus(config.data)
    # Every side, as the run's own process took them, so that its cache serves here too.
    sides = list(vars(split_users(corpus, config.data, config.seed)).values())
    examples = examples_by_side(corpus, sides, config)[0]
    return examples, build_model(config, examples.inputs, len(corpus.classes))
