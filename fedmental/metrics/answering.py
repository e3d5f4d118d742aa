"""Run a model to get its predictions. This is the only module here that needs torch."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device
from numpy.typing import ArrayLike
from torch.nn import functional
from tqdm import tqdm

from fedmental.config.settings import Config, TrainerSettings
from fedmental.errors import TrainingError
from fedmental.features.examples import Examples, Inputs, Outcome
from fedmental.features.prompts import Prompts
from fedmental.features.survey_columns import Columns
from fedmental.features.surveys import SurveyInputs
from fedmental.metrics.anls import anls, canonical
from fedmental.metrics.confusion import NOT_ALLOWED
from fedmental.metrics.decision import Array, Decision
from fedmental.metrics.outcomes import Shared, empty_predictions
from fedmental.metrics.predictions import Predictions
from fedmental.metrics.scores import POSTS_VALIDATION, SURVEY_VALIDATION, known, score
from fedmental.system.hardware import autocast
from lightning_modules import Classifier
from lightning_modules.segments import answer_likelihoods


@contextmanager
def evaluating(model: torch.nn.Module, hardware: TrainerSettings) -> Iterator[torch.device]:
    """Put a model on its device in evaluation mode, and restore its modes afterwards."""
    device = torch.device(hardware.device)
    modes = [(module, module.training) for module in model.modules()]
    model.to(device).eval()
    try:
        with torch.no_grad(), autocast(hardware):
            yield device
    finally:
        for module, training in modes:  # Parents come first, and `train` sets their children.
            if module.training != training:
                module.train(training)


def logits_of(
    model: torch.nn.Module, inputs: Inputs, hardware: TrainerSettings, users: int | None = None
) -> torch.Tensor:
    """Compute a model's logits in batches, for everybody or for the first `users`.

    People with the same inputs get exactly the same logits. A matrix product may round a row by
    its place in the batch, which would break their tie one way on one processor and not on another.
    """
    with evaluating(model, hardware) as device:
        batches = [
            model(move_data_to_device(inputs.take(batch.tolist()), device)).cpu().double()
            for batch in torch.arange(users or len(inputs)).split(hardware.batch_size)
        ]
    logits = torch.cat(batches)
    if not logits.isfinite().all():
        raise TrainingError("The model's outputs are no longer finite. Lower a learning rate.")
    if "_first_alike" not in vars(inputs):  # Kept, since validation people are scored every round.
        digests = (_digest(inputs.take([row])) for row in range(len(inputs)))
        vars(inputs)["_first_alike"] = torch.tensor(_first_alike(digests))
    return logits[vars(inputs)["_first_alike"][:users]]


def _digest(batch: torch.Tensor | Mapping[str, torch.Tensor]) -> bytes:
    tensors = batch.values() if isinstance(batch, Mapping) else [batch]
    return hashlib.sha256(b"".join(one.numpy(force=True).tobytes() for one in tensors)).digest()


def _first_alike(keys: Iterable[Hashable]) -> list[int]:
    """Return, for each key, the place of the first that equals it."""
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, row) for row, key in enumerate(keys)]


def _first_alike_prompts(prompts: Prompts, config: Config) -> Sequence[int]:
    """Return the row whose answer each prompt takes, so that equal prompts tie as inputs do."""
    if config.split.noise_ratio:  # Each has noise of its own.
        return range(len(prompts))
    topics = (sample.topic for sample in prompts.samples)
    return _first_alike(zip(topics, map(tuple, prompts.tokens), strict=True))


def predict_examples(
    model: Any,
    examples: Examples,
    outcomes: Sequence[Outcome],
    config: Config,
    decisions: Mapping[str, Decision],
    shared: Shared | None = None,
) -> list[Predictions]:
    """Return the predictions for each outcome that the examples have, with each one's `row`."""
    if not examples.is_plain:
        return predict_outcomes(model, examples.inputs, config, decisions, shared)
    ((name, classes, at_risk, *_),) = outcomes
    logits = logits_of(model, examples.inputs, config.trainer).numpy()
    empty = Predictions(name, tuple(classes), tuple(classes[number] for number in at_risk))
    rows = empty.with_columns(row=range(len(logits)), truth=examples.labels.numpy(), logits=logits)
    return [rows.with_logits(logits, decisions.get(name, Decision()))]


def validation_scores(
    model: Any, examples: Examples, predictions: Sequence[Predictions]
) -> dict[str, float]:
    """Score the examples' predictions, with a classifier's loss weighted as in training."""
    weights = class_weights_of(model)
    if examples.is_plain:  # Its stored loss is the model's own, before any calibration.
        logits = torch.from_numpy(predictions[0].columns["logits"])
        weighing = logits.new_tensor(weights) if weights else None
        loss = float(functional.cross_entropy(logits, examples.labels, weighing))
        return {"loss": loss, **known(score(predictions, POSTS_VALIDATION))}
    scores = known(score(predictions, SURVEY_VALIDATION))
    if isinstance(examples.inputs, Columns):
        loss, weight = weighted_loss(predictions, examples.labels, weights)
        scores["loss"] = loss / weight
    return scores


def predict_outcomes(
    model: Any,
    inputs: SurveyInputs,
    config: Config,
    decisions: Mapping[str, Decision] | None = None,
    shared: Shared | None = None,
    labelled: bool = True,
) -> list[Predictions]:
    """Predict survey samples, and return the predictions for each outcome of each survey.

    Their `row` column has each sample's place in `inputs`. `decisions` are by outcome, and
    without one the answer is the model's own. Several surveys' predictions need `shared` to be
    scored. Unless `labelled`, the true answers are not read.
    """
    texts = generate_answers(model, inputs, config) if isinstance(inputs, Prompts) else None
    is_scored = texts is None or hasattr(model, "answer_logits")
    logits = outcome_logits(model, inputs, config) if is_scored else []
    found = []
    for topic, rows in inputs.rows_by_topic.items():
        decision = (decisions or {}).get(topic.name, Decision())
        outcome = empty_predictions(topic, shared).with_columns(row=rows)
        if labelled:
            outcome = outcome.with_columns(truth=inputs.own_labels[rows])
        if is_scored:
            outcome = outcome.with_logits(np.array([logits[row] for row in rows]), decision)
        if texts is None:
            found.append(outcome.with_anls() if labelled else outcome)
            continue
        if not (is_scored and decision.moves_answers):  # The answer is the one that was written.
            number = {answer: at for at, answer in enumerate(topic.answers)}
            written = [number.get(texts[row], NOT_ALLOWED) for row in rows]
            outcome = outcome.with_columns(prediction=written)
        if labelled:  # From the text, since an answer that is not allowed can be near the truth.
            order = topic.answers if topic.severity else ()
            near = [anls(texts[row], str(inputs.samples[row].output), order) for row in rows]
            outcome = outcome.with_columns(anls=near)
        found.append(outcome)
    return found


def outcome_logits(model: Any, inputs: Inputs, config: Config) -> list[Array]:
    """Return each sample's logits of its own answers. A language model's are log likelihoods."""
    if not isinstance(inputs, Prompts):
        logits = logits_of(model, inputs, config.trainer).numpy()
        if not isinstance(inputs, Columns):
            return list(logits)
        allowed = inputs.tensors["allowed"].numpy()
        return [row[mask] for row, mask in zip(logits, allowed, strict=True)]
    found: dict[int, Array] = {}
    with evaluating(model, config.trainer) as device:
        for rows in tqdm(_batches(inputs, config), "Scoring", unit="batch", delay=5, leave=False):
            batch, answers = inputs.with_every_answer(rows)
            scores = answer_likelihoods(
                model.answer_logits(move_data_to_device(batch, device)), answers
            )
            found.update(zip(rows, scores.cpu().double().numpy(), strict=True))
    return [found[row] for row in _first_alike_prompts(inputs, config)]


def _batches(prompts: Prompts, config: Config) -> list[list[int]]:
    """Batch the prompts by outcome. Those of one share their start, which is computed once."""

    def kind(row: int) -> tuple[str, int]:
        return prompts.samples[row].topic.name, prompts.shots[row]

    ordered = sorted(range(len(prompts)), key=lambda row: (kind(row), prompts.tokens[row]))
    return [
        batch.tolist()
        for _, rows in groupby(ordered, kind)
        for batch in torch.tensor(list(rows)).split(config.prompts.answer_batch_size)
    ]


def weighted_loss(
    predictions: Sequence[Predictions], labels: ArrayLike, class_weights: ArrayLike | None
) -> tuple[float, float]:
    """Return the summed loss, weighted by class as in training, and the sum of those weights.

    `labels` has each `row`'s class among all of the model's logits. Without the weights, the best
    round would be one that ignores a rare class.
    """
    rows = np.concatenate([outcome.columns["row"] for outcome in predictions])
    losses = np.concatenate([outcome.columns["loss"] for outcome in predictions])
    weights = np.ones(len(rows))
    if class_weights is not None:
        weights = np.asarray(class_weights, dtype=np.float64)[np.asarray(labels)[rows]]
    return float((weights * losses).sum()), float(weights.sum())


def class_weights_of(model: torch.nn.Module) -> list[float] | None:
    """Return the weights of a model's classes in its loss, or None if they are equal."""
    weights = model.class_weights if isinstance(model, Classifier) else None
    return None if weights is None else weights.tolist()


def generate_answers(model: Any, prompts: Prompts, config: Config) -> list[str]:
    """Have a language model answer each prompt, with the allowed answer that it names if any."""
    if not all(weight.isfinite().all() for weight in model.parameters() if weight.requires_grad):
        raise TrainingError("The model's weights are no longer finite. Lower a learning rate.")
    batches = _batches(prompts, config)
    found, chat = {}, prompts.chat
    with evaluating(model, config.trainer) as device:
        for rows in tqdm(batches, "Answering", unit="batch", delay=5, leave=False):
            allowed = prompts.samples[rows[0]].topic.answers
            room = max(config.prompts.max_new_tokens, *(len(chat.answer(a)) for a in allowed))
            inputs = move_data_to_device(prompts.take(rows), device)
            for row, tokens in zip(rows, model.generate(inputs, chat.stop_ids, room), strict=True):
                found[row] = canonical(chat.decode(tokens), allowed)
    return [found[row] for row in _first_alike_prompts(prompts, config)]
