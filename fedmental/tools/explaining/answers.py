"""Each answer's weight in a linear model of a survey. It reads the run alone, and no data."""

from typing import Any

from fedmental.config.settings import Config
from fedmental.data.surveys.schema import load_schema
from fedmental.errors import InputError
from fedmental.features.survey_columns import Classes, fields_of, make_answers
from fedmental.features.transfer import is_linear
from fedmental.runs.folder import FinishedRun, schema_files
from fedmental.runs.stored_model import read_model
from fedmental.training.components import build_model
from lightning_modules import CentredClassifier

NOTICE = (
    "A weight is how far an answer moves a class's logit from the average answer's, before a "
    "person's vector is scaled to length 1. It follows from the model alone, so it has the "
    "model's guarantee, and its noise."
)


def answer_weights(run: FinishedRun, config: Config) -> dict[str, Any]:
    """Compute how far each answer moves each class of each outcome, for `explanation.json`."""
    if not is_linear(config):
        raise InputError(
            f"{run.folder}: is a survey run whose model has no weight for each answer. Give a run "
            "of surveys/linear or surveys/dp, or a posts run."
        )
    schemas = list(map(load_schema, schema_files(run.folder)))
    layout = make_answers([], schemas, config).model_arguments
    model = build_model(config, layout)
    read_model(run.folder, model, config)
    assert isinstance(model, CentredClassifier)
    sizes = layout["answer_groups"]
    topics = [group[0] for group in Classes.of(schemas, config).groups]
    by_outcome = model.weight.detach().split(layout["class_groups"])
    fields = fields_of(schemas, config.features.share_items)
    centres = model.centre.detach().split(sizes)
    outcomes = {}
    for topic, weight, shown in zip(topics, by_outcome, layout["shown_groups"], strict=True):
        by_question = (weight - weight.mean(dim=0)).split(sizes, dim=1)
        rows = []
        for field, own, centre, is_shown in zip(fields, by_question, centres, shown, strict=True):
            pushes = (own - (own @ centre)[:, None]).T.tolist()
            rows += [
                {
                    "question": field.name,
                    "answer": answer,
                    "share": share,
                    "weights": dict(zip(topic.answers, push, strict=True)),
                }
                for answer, share, push in zip(field.columns, centre.tolist(), pushes, strict=True)
                if is_shown
            ]
        outcomes[topic.name] = rows
    return {"format": 1, "notice": NOTICE, "outcomes": outcomes}
