"""Which of a respondent's answers a model is not shown."""

from fedmental.config.settings import Config
from fedmental.records.surveys.survey import Topic


def hidden_fields(topic: Topic, config: Config) -> set[str]:
    # One sample's input would otherwise carry the label of the respondent's next.
    all_outcomes = config.data.hide_outcomes or config.split.labels == "client"
    hidden = topic.hidden(all_outcomes, config.data.hide_own_items)
    if hides_unbounded(config):
        questions = topic.survey.schema.questions
        hidden |= {name for name, question in questions.items() if not question.is_bounded}
    return hidden


def hides_unbounded(config: Config) -> bool:
    """Free text and unbounded numbers can be neither randomised nor drawn."""
    return config.survey_mechanism in ("randomised-response", "synthetic")
