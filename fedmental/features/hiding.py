"""Which of a respondent's answers a model is not shown."""

from fedmental.config.settings import Config
from fedmental.records.surveys.survey import Topic


def hidden_fields(topic: Topic, config: Config) -> set[str]:
    # One sample's input would otherwise carry the label of the respondent's next.
    all_outcomes = config.data.hide_outcomes or config.split.labels == "client"
    hidden = topic.hidden(all_outcomes, config.data.hide_own_items)
    if config.privacy.epsilon is not None:  # Randomised response cannot cover these.
        questions = topic.survey.schema.questions
        hidden |= {name for name, question in questions.items() if not question.is_bounded}
    return hidden
