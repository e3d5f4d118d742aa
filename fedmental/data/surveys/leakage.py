"""Look for leakage in surveys: duplicate rows, shared people and inputs that reveal an outcome."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations

from fedmental.config.settings import DataSettings
from fedmental.data.surveys.answers import in_order
from fedmental.data.surveys.survey import Survey, Surveys, Topic
from fedmental.errors import InputError

_PURITY, _LEAST_ROWS, _LEAST_SHARE, _CHANCE = 0.95, 5, 0.1, 0.01
_NUMBER_BINS = 20
_MOST_ROWS = 0.8


def survey_warnings(surveys: Surveys, settings: DataSettings) -> list[str]:
    """Return a warning for each sign of leakage within or between the surveys."""
    warnings = []
    for survey in surveys.surveys:
        warnings += [*_duplicates(survey), *_crossed(survey)]
    warnings += give_away_warnings(surveys, settings)
    for first, second in combinations(surveys.surveys, 2):
        people = ({one.person for one in survey.respondents} for survey in (first, second))
        if shared := len(set.intersection(*people)):
            warnings.append(
                f"{first.name} and {second.name} share {shared:,} people. Each stays on one side "
                "of the split."
            )
    return warnings


def give_away_warnings(surveys: Surveys, settings: DataSettings) -> list[str]:
    """Warn of each input that gives an outcome away, and that the settings leave visible."""
    return [
        warning
        for survey in surveys.surveys
        for topic in survey.topics
        for warning in (*summed_inputs(topic, settings), *_leaking_inputs(topic, settings))
    ]


def summed_inputs(topic: Topic, settings: DataSettings) -> Iterator[str]:
    """Warn of an outcome that is the sum of its own inputs. This reads the schema alone."""
    if topic.sources and not settings.hide_own_items:
        yield (
            f"{topic.name} is arithmetic on {len(topic.sources)} items in its input, which give it "
            "away. --data.hide_own_items true leaves them out."
        )


def check_inputs(surveys: Surveys, settings: DataSettings) -> None:
    """Refuse surveys in which a total's own items are all that a model could read."""
    topics = [topic for survey in surveys.surveys for topic in survey.topics]
    has_none = (
        topic.sources
        and topic.hidden(settings.hide_outcomes, own_items=True).issuperset(topic.survey.positions)
        for topic in topics
    )
    if settings.hide_own_items and topics and all(has_none):
        raise InputError(
            f"{topics[0].survey.file}: {topics[0].outcome} has no inputs but the items that it "
            "sums, which give it away. Add other questions to the schema, or give "
            "--data.hide_own_items false."
        )


def _duplicates(survey: Survey) -> Iterator[str]:
    """Warn of rows whose answers equal those under another id."""
    rows = len(survey.respondents)
    duplicates = len({(one.id, one.answers) for one in survey.respondents}) - len(survey.distinct)
    if not duplicates:
        return
    fate = "Training drops them."
    if survey.keeps_duplicates:
        fate = "They count as different people. If they are copies, give --data.duplicates drop."
    yield (
        f"{survey.name}: {duplicates:,} of {rows:,} rows ({duplicates / rows:.0%}) are "
        f"duplicates of another row's answers. {fate}"
    )


def _crossed(survey: Survey) -> Iterator[str]:
    """Warn of a survey whose rows are a cross join of people with other answers."""
    if columns := [survey.positions[name] for name in survey.schema.crossed_with]:
        people = {one.person for one in survey.respondents}
        halves = {tuple(one.answers[at] for at in columns) for one in survey.distinct}
        yield (
            f"{survey.name}: its rows are not people, but a cross join of {len(people):,} people "
            f"with {len(halves):,} sets of other answers. A split by row has both halves of a test "
            "row in training; --data.split honest, the default, keeps them out."
        )


def _leaking_inputs(topic: Topic, settings: DataSettings) -> Iterator[str]:
    """Warn of inputs that almost determine an outcome."""
    survey = topic.survey
    rows = [one.answers for one in survey.counted if one.answers[topic.position] is not None]
    outputs = [row[topic.position] for row in rows]
    overall = Counter(outputs)
    hidden = topic.hidden(settings.hide_outcomes, own_items=True)
    for field, at in survey.positions.items():
        if field in hidden:
            continue
        values = [row[at] for row in rows]
        if field in survey.schema.questions and survey.schema.questions[field].number:
            values = _binned(values)
        groups: dict[str | None, Counter[str | None]] = defaultdict(Counter)
        for (value, output), count in Counter(zip(values, outputs, strict=True)).items():
            groups[value][output] = count
        predictive = {
            value: (hits, group.total())
            for value, group in groups.items()
            for answer, hits in group.most_common(1)
            if hits >= max(_LEAST_ROWS, _PURITY * group.total())
            and overall[answer] < 0.9 * len(rows)
            and (overall[answer] / len(rows)) ** hits < _CHANCE
        }
        hits, covered = (sum(pair[n] for pair in predictive.values()) for n in (0, 1))
        # The ends of any good predictor's scale are nearly pure, so those alone are no leak.
        answers = survey.schema.answers_of(field)
        is_graded = len(groups.keys() - {None}) > 2 and (not answers or bool(in_order(answers)))
        least = _MOST_ROWS if is_graded and None not in predictive else _LEAST_SHARE
        if covered and covered >= least * len(rows):
            which = "a missing answer" if list(predictive) == [None] else "the answer"
            yield (
                f"{survey.name}: {which} in the column {field!r} gives away {topic.outcome} for "
                f"{hits:,} of {covered:,} rows that have it. If it would not be known in real use, "
                "move it to the schema's `drop`."
            )


def _binned(values: list[str | None]) -> list[str | None]:
    """Replace numbers with the index of their quantile bin."""
    ordered = sorted((value for value in values if value is not None), key=float)
    bins = {value: str(at * _NUMBER_BINS // len(ordered)) for at, value in enumerate(ordered)}
    return [value and bins[value] for value in values]
