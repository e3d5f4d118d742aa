"""Lay out a linear survey model's weights for a questionnaire that it was not trained on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedmental.config.settings import Config
from fedmental.data.headers import column_key, plain
from fedmental.data.labels import at_risk_answer
from fedmental.data.surveys.answers import answer_text
from fedmental.data.surveys.items import named_item
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Topic
from fedmental.errors import InputError
from fedmental.features.borrowing import (
    NEAR,
    Array,
    Asked,
    Cosines,
    Loan,
    is_turned,
    loans_by_meaning,
    same_question,
)
from fedmental.features.cosines import UNRELATED, standardised, stretch_of
from fedmental.features.scales import even_out, slope_of, with_trusted_tones
from fedmental.features.sentiment import are_opposed, tone_of
from fedmental.features.survey_columns import Classes, Field, fields_of, shown_fields
from fedmental.features.wording import positions, unit_factor
from lightning_modules import CentredClassifier

LEAST_CARRIED = 0.1
"""A questionnaire must have something near this share of a model's weight to get a score."""
_SAME_OUTCOME = 0.1  # Learnt outcomes within this cosine of the nearest are averaged.
_MOST_LISTED = 3
_PLAIN_TONE = 5.0  # An outcome's bare name, such as "Diagnosis", gets a milder one.


@dataclass(frozen=True)
class Carried:
    """One new outcome's weights, for the columns of `fields`: one for each of its own questions.

    `record` says what was borrowed from where. `source` is the nearest learnt outcome, and `order`
    has its class for each new answer. `usual` has the range in which the model learnt a number.
    """

    fields: list[Field]
    usual: dict[str, tuple[float, float]]
    centre: Array
    weight: Array
    bias: Array
    source: Topic
    order: list[int]
    record: dict[str, Any]

    @property
    def columns(self) -> list[slice]:
        """Each field's columns."""
        return slices([len(field.columns) for field in self.fields])

    @property
    def reliance(self) -> Array:
        """Each field's share in the variance of the logits."""
        weight = self.weight - self.weight.mean(axis=0)
        variances = [_variance(weight[:, at].T, self.centre[at]) for at in self.columns]
        return np.array(variances) / (sum(variances) or 1)


class LearntModel:
    """A trained `CentredClassifier`, and what each of its columns and classes means.

    `unlearnt` names any of the `schemas` whose people took no part in training.
    """

    def __init__(
        self, model: Any, schemas: Sequence[Schema], config: Config, unlearnt: Sequence[str] = ()
    ) -> None:
        self._config = config
        self._schemas = {one.name: one for one in schemas if one.name not in unlearnt}
        self._fields = fields_of(schemas, config.features.share_items)
        self._centre, self._weight, self._bias = (
            one.detach().cpu().double().numpy() for one in (model.centre, model.weight, model.bias)
        )
        self._columns = slices([len(field.columns) for field in self._fields])
        classes = Classes.of(schemas, config)
        self._outcomes = [
            (topics, rows)
            for group, rows in zip(classes.groups, slices(classes.sizes), strict=True)
            if (topics := [one for one in group if one.survey.name in self._schemas])
        ]
        self._compare = _comparer(config) if config.features.encoder else None

    def reliance(self, topic: Topic) -> dict[str, float]:
        """Return each of a learnt survey's fields' share in the variance of an outcome's logits."""
        _, rows = next(o for o in self._outcomes if topic.name in [t.name for t in o[0]])
        read = np.flatnonzero(shown_fields(self._fields, topic, self._config)).tolist()
        names = [self._fields[at].asked_as[topic.survey.name] for at in read]
        return dict(zip(names, self._reliance(rows, read).tolist(), strict=True))

    def carry(self, topic: Topic) -> Carried:
        """Work out the weights of another survey's outcome. Raises InputError if none matches."""
        schema = topic.survey.schema
        matches = self.matches(topic)
        fields = [self._in_learnt_unit(one, schema) for one in fields_of([schema])]
        found = [self._carry(topic, fields, *match) for match in matches]
        weight, bias = (np.mean([getattr(o, n) for o in found], axis=0) for n in ("weight", "bias"))
        return replace(found[0], weight=weight, bias=bias)

    def matches(self, topic: Topic) -> list[tuple[list[Topic], slice]]:
        """Return the learnt outcomes that stand for a new one, the nearest first."""
        schema = topic.survey.schema
        same = [
            match
            for match in self._outcomes
            if any(_is_same(schema, topic.field, one.survey.schema, one.field) for one in match[0])
        ]
        if same:
            return same[:1]
        fitting = [
            match for match in self._outcomes if len(match[0][0].answers) == len(topic.answers)
        ]
        if len(fitting) == len(self._outcomes) == len(schema.outcomes) == 1:
            return fitting
        if self._compare and fitting:
            (cosines,) = self._compare([_wording(topic)], [_wording(own[0]) for own, _ in fitting])
            least = max(cosines.max() - _SAME_OUTCOME, NEAR)
            if cosines.max() >= NEAR:
                return [fitting[at] for at in np.argsort(-cosines) if cosines[at] >= least]
        learnt = "; ".join(
            f"{one.outcome} ({len(one.answers)} answers)" for (one, *_), _ in self._outcomes
        )
        raise InputError(
            f"{topic.name} ({len(topic.answers)} answers): the model has learnt no such outcome. "
            f"It predicts: {learnt}. Draft the schema with one of those as its only --outcome."
        )

    def _carry(
        self, topic: Topic, fields: list[Field], topics: list[Topic], rows: slice
    ) -> Carried:
        schema = topic.survey.schema
        is_read = np.any([shown_fields(self._fields, one, self._config) for one in topics], axis=0)
        read = np.flatnonzero(is_read).tolist()
        learnt = [Asked(self._fields[at], self._wording(self._fields[at])) for at in read]
        shares = [self._centre[self._columns[at]] for at in read]
        pushes = [self._pushes(rows, at) for at in read]
        slopes = np.array(list(map(slope_of, (one.field for one in learnt), pushes, shares)))
        names = [one.asked_as[schema.name] for one in fields]
        asked = [_asked(one, schema) for one in fields]
        shown = np.flatnonzero(shown_fields(fields, topic, self._config)).tolist()
        loans = {at: self._known(asked[at], schema, learnt) for at in shown}
        kept = {loan.source for own in loans.values() for loan in own}
        unknown = [at for at in shown if not loans[at]]
        if self._compare and unknown and learnt:
            learnt = with_trusted_tones(list(map(self._with_tone, learnt)), slopes)
            asked = list(map(self._with_tone, asked))
            found = loans_by_meaning(
                [asked[at] for at in unknown], learnt, shares, slopes, self._compare
            )
            loans.update(zip(unknown, found, strict=True))
        weights = [np.zeros((len(one.columns), len(topic.answers))) for one in fields]
        centres = [np.full(len(one.columns), 1e-9) for one in fields]
        closeness = np.zeros(len(read))
        order = _class_order(topic, topics[0], self._is_outcome_turned(topic, topics[0]))
        for at, own in loans.items():
            for loan in own:
                weights[at] += loan.share * loan.answers @ pushes[loan.source]
                given = loan.answers / np.maximum(loan.answers.sum(axis=0), 1e-12)
                centres[at] += loan.share * given @ shares[loan.source].clip(min=0)
                if loan.answers[:-1].any():
                    closeness[loan.source] = max(closeness[loan.source], loan.similarity)
        centres = [centre / centre.sum() for centre in centres]
        # Loans shrink weights, so the borrowed ones are scaled to the spread that they stand for.
        lent = [at for at in np.flatnonzero(closeness >= NEAR) if at not in kept]
        wanted = sum(_variance(pushes[at], shares[at]) for at in lent)
        wanted *= _spread([centres[at] for at in shown]) / _spread(shares)
        reached = sum(_variance(weights[at], centres[at]) for at in unknown)
        for at in unknown:
            weights[at] *= (wanted / (reached or 1)) ** 0.5
        nearest = {at: own[0] for at, own in loans.items() if own}
        borrowers = [at for at in unknown if at in nearest]
        items = [(fields[at], nearest[at], weights[at], centres[at]) for at in borrowers]
        even_out(items, learnt, slopes, self._config.features.even_share)
        record = {
            "outcome": topics[0].name,
            "carried": float(self._reliance(rows, read) @ (closeness >= NEAR)),
            "questions": {names[at]: _listed(loans[at], asked[at], learnt) for at in shown},
            "turns": {names[at]: _turn(asked[at], nearest[at], learnt) for at in borrowers},
        }
        usual = {
            names[at]: _usual_range(asked[at], learnt[loan.source], shares[loan.source])
            for at, loan in nearest.items()
            if fields[at].knots and learnt[loan.source].field.knots and not loan.is_reversed
        }
        centre, weight = np.concatenate(centres), np.vstack(weights).T[order]
        bias = self._bias[rows][order]
        return Carried(fields, usual, centre, weight, bias, topics[0], order, record)

    def _with_tone(self, question: Asked) -> Asked:
        has_tone = self._config.features.sentiment
        return replace(question, tone=tone_of(question.wording)) if has_tone else question

    def _in_learnt_unit(self, field: Field, schema: Schema) -> Field:
        """Give a number in another unit the learnt question's knots, so that no detail is lost."""
        numbers = [one for one in self._fields if one.knots and one.asked_as.keys() & self._schemas]
        if not (field.knots and numbers and self._compare):
            return field
        wording = _asked(field, schema).wording
        (cosines,) = self._compare([wording], list(map(self._wording, numbers)))
        nearest = numbers[int(cosines.argmax())]
        factor = unit_factor(wording, self._wording(nearest))
        if cosines.max() < NEAR or factor == 1:
            return field
        return replace(field, knots=tuple(knot / factor for knot in nearest.knots))

    def _is_outcome_turned(self, new: Topic, learnt: Topic) -> bool:
        """Whether an outcome asks the opposite of a learnt one. Raises InputError if in doubt."""
        schema, features = new.survey.schema, self._config.features
        if (question := schema.questions.get(new.field)) and question.direction:
            return question.direction == "reversed"
        # Answers such as "healthy" and "case" say for themselves what they mean.
        is_open = np.isfinite(positions(new.answers)).all() and _wording(new) != _wording(learnt)
        if not (question and is_open):
            return False
        is_opposed = False
        if features.encoder and features.sentiment:
            tones = [tone_of(_wording(one)) for one in (new, learnt)]
            is_opposed = bool(are_opposed(*tones)) and min(map(abs, tones)) >= _PLAIN_TONE
        is_alike = set(map(answer_text, new.answers)) == set(map(answer_text, learnt.answers))
        risks_differ = is_alike and _at_risk(new) != _at_risk(learnt)
        if is_opposed and risks_differ:
            return True
        if is_opposed or (risks_differ and schema.outcomes[new.outcome].at_risk):
            paired = f" (at risk: {_at_risk(new)} here, {_at_risk(learnt)} there)" * bool(
                new.at_risk
            )
            raise InputError(
                f"{new.name}: {_wording(new)!r} may ask the opposite of the model's outcome, "
                f"{_wording(learnt)!r}{paired}. In its schema, give the question {new.field!r} "
                "`direction: same` if like answers mean the same, or else `direction: reversed`."
            )
        return False

    def _known(self, new: Asked, schema: Schema, learnt: list[Asked]) -> list[Loan]:
        """Return the one loan of a question that the model has learnt, or else none."""
        if new.direction == "reversed":
            return []
        name = new.field.asked_as[schema.name]
        for at, one in enumerate(learnt):
            places = [
                (self._schemas[s], f) for s, f in one.field.asked_as.items() if s in self._schemas
            ]
            if any(_is_same(schema, name, *place) for place in places):
                loan = same_question(new, at, one)
                if loan.answers[:-1].any(axis=1).all() or (
                    not self._compare and loan.answers[:-1].any()
                ):
                    return [loan]
        return []

    def _pushes(self, rows: slice, at: int) -> Array:
        """Return how far each answer to a question moves each logit from the average answer's."""
        weight = self._weight[rows, self._columns[at]]
        weight = weight - weight.mean(axis=0)
        return weight.T - weight @ self._centre[self._columns[at]]

    def _reliance(self, rows: slice, read: list[int]) -> Array:
        variances = [
            _variance(self._pushes(rows, at), self._centre[self._columns[at]]) for at in read
        ]
        return np.array(variances) / (sum(variances) or 1)

    def _wording(self, field: Field) -> str:
        survey = next(name for name in field.asked_as if name in self._schemas)
        return self._schemas[survey].wording_of(field.asked_as[survey])


def is_linear(config: Config) -> bool:
    """Whether a config's model has one weight for each answer, so that they can be carried over."""
    is_one_hot = config.features.kind == "answers" and not config.features.class_path
    return is_one_hot and config.model.resolve() is CentredClassifier


def slices(sizes: Sequence[int]) -> list[slice]:
    """Return consecutive slices of these sizes."""
    return [slice(stop - size, stop) for size, stop in zip(sizes, np.cumsum(sizes), strict=True)]


def _variance(weights: Array, shares: Array) -> float:
    """Return the variance that a question adds to the logits, if its answers have these shares."""
    shares = shares.clip(min=0)
    return float(shares @ np.square(weights - shares @ weights).sum(axis=1))


def _spread(shares: Sequence[Array]) -> float:
    """Return a person's expected squared distance from the centre."""
    return sum(max(1 - float(own @ own), 1e-6) for own in shares) or 1.0


def _is_same(schema: Schema, field: str, other: Schema, other_field: str) -> bool:
    """Whether two fields are given one `item`, or else have one wording and one name.

    A name alone is not enough: two questionnaires' `Q1` are seldom the same question.
    """
    item, other_item = named_item(schema, field), named_item(other, other_field)
    if item and other_item and plain(item) == plain(other_item):
        return True
    wording = plain(schema.wording_of(field))
    is_named_alike = column_key(field) == column_key(other_field) or " " in wording
    return is_named_alike and wording == plain(other.wording_of(other_field))


def _wording(topic: Topic) -> str:
    return topic.survey.schema.wording_of(topic.field)


def _asked(field: Field, schema: Schema) -> Asked:
    name = field.asked_as[schema.name]
    direction = schema.questions[name].direction if name in schema.questions else None
    return Asked(field, schema.wording_of(name), direction=direction)


def _turn(new: Asked, nearest: Loan, learnt: list[Asked]) -> dict[str, Any]:
    """Say whether a question is turned, and whether its schema or its wording says so."""
    turned = is_turned(new, learnt[nearest.source], nearest.similarity)
    by = "schema" if new.direction else None if turned is None else "wording"
    return {"reversed": bool(turned), "by": by}


def _usual_range(new: Asked, learnt: Asked, shares: Array) -> tuple[float, float]:
    """Return the knots between which most learnt values lie, in the new question's unit."""
    mass = shares[:-1].clip(min=0)
    knots = np.array(learnt.field.knots)[mass >= 0.2 * mass.max()]
    factor = unit_factor(new.wording, learnt.wording)
    return float(knots[0] / factor), float(knots[-1] / factor)


def _class_order(new: Topic, learnt: Topic, is_reversed: bool) -> list[int]:
    """Return the learnt class for each of a new outcome's answers."""
    ours, theirs = (list(map(answer_text, one.answers)) for one in (new, learnt))
    if len(ours) != len(theirs):
        raise InputError(
            f"{new.name}: has {len(ours)} answers, and the model's {learnt.name} has "
            f"{len(theirs)}. Give it the same answers."
        )
    our_ranks, their_ranks = _ranks(new), _ranks(learnt)
    if new.at_risk and set(ours) != set(theirs):
        is_aligned = ours.index(_at_risk(new)) == theirs.index(_at_risk(learnt))
        # `at_risk` already allows for a question that asks the opposite, unless it is only "yes".
        is_turned_here = is_reversed and _at_risk(new) == answer_text(
            at_risk_answer(new.answers) or ""
        )
        return [0, 1] if is_aligned != is_turned_here else [1, 0]
    if is_reversed and new.at_risk:
        return [1 - theirs.index(one) for one in ours]
    if is_reversed:
        return [their_ranks.index(len(ours) - 1 - rank) for rank in our_ranks]
    if set(ours) == set(theirs):
        return list(map(theirs.index, ours))
    return list(map(their_ranks.index, our_ranks))


def _at_risk(topic: Topic) -> str:
    """Return the one of two answers that is at risk: as declared, or else by its words or place."""
    if not topic.at_risk:
        return ""
    declared = topic.survey.schema.outcomes[topic.outcome].at_risk
    return answer_text(declared or at_risk_answer(topic.answers) or topic.answers[topic.at_risk[0]])


def _ranks(topic: Topic) -> list[int]:
    """Rank an outcome's answers by their wording, or else as the schema lists them."""
    placed = np.array(positions(topic.answers))
    if np.isnan(placed).any():
        return list(range(len(placed)))
    return np.argsort(np.argsort(placed, kind="stable")).tolist()


def _listed(loans: list[Loan], new: Asked, learnt: list[Asked]) -> list[dict[str, Any]]:
    return [
        {
            "question": learnt[loan.source].wording,
            "similarity": round(loan.similarity, 2),
            "reversed": loan.is_reversed,
            "factor": unit_factor(new.wording, learnt[loan.source].wording)
            if new.field.knots and learnt[loan.source].field.knots
            else 1.0,
        }
        for loan in loans[:_MOST_LISTED]
        if loan.similarity >= NEAR and loan.answers[:-1].any()
    ]


def _comparer(config: Config) -> Cosines:
    embed = _embedder(config)
    stretch = stretch_of(embed(UNRELATED)) if config.features.standard_cosines else 1.0
    return lambda texts, others: standardised(embed(texts) @ embed(others).T, stretch)


def _embedder(config: Config) -> Callable[[Sequence[str]], Array]:
    """Return a function that embeds each text once, with the config's encoder."""
    from fedmental.features.sentences import SentenceEncoder  # Transformers is slow to import.

    encoder = SentenceEncoder(replace(config.features, int8=False), config.trainer)
    known: dict[str, Array] = {}

    def embed(texts: Sequence[str]) -> Array:
        if missing := sorted(set(texts) - known.keys()):
            (vectors,) = encoder.embed([missing])
            known.update(zip(missing, vectors[:, -1].astype(np.float64), strict=True))
        return np.array([known[text] for text in texts])

    return embed
