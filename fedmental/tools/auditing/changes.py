"""The few changes to one person that an audit tries. They follow from the run's seed."""

import random
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from fedmental.config.settings import Config
from fedmental.data.corpus import Corpus, User
from fedmental.data.posts.partition import split_users
from fedmental.data.surveys.loading import has_id
from fedmental.data.surveys.partition import split_respondents
from fedmental.data.surveys.survey import Respondent, Survey, Surveys
from fedmental.privacy.own_answers import possible_answers
from fedmental.tools.auditing.neighbour_files import Change, Person, PostsCopy

# Far from any real history, so that the update is likely to reach the clip norm.
_STRANGE_POSTS = ("i " * 400, "never nothing hopeless " * 100, "zq")
_OWN_WORDS = "words that nobody else wrote"
_PAIRS = 3  # Of respondents who take each other's answers, in all surveys together.


def user_changes(
    corpus: Corpus, sides: Sequence[Mapping[Person, User]], seed: int
) -> Iterator[Change]:
    """Choose a few users of each split, training first, and other posts or labels for them."""
    generator = random.Random(seed)
    train, *held_out = sides

    def unlike(own: User) -> User:
        others = [user for user in corpus.users if user.label != own.label]
        # Another file's label may mean nothing in this one.
        same_file = [user for user in others if user.source == own.source]
        return generator.choice(same_file or others)

    # Whatever passes from one user to the next, or goes by position, starts with the first.
    first = next(iter(train))
    relabelled, rewritten = generator.choices(list(train), k=2)
    yield Change(first, _STRANGE_POSTS, {"label": unlike(train[first]).level})
    yield Change(relabelled, cells={"label": unlike(train[relabelled]).level})
    yield Change(rewritten, unlike(train[rewritten]).posts)
    for side in held_out:
        person = generator.choice(list(side))
        other = unlike(side[person])
        yield Change(person, other.posts, {"label": other.level})


def respondent_changes(surveys: Surveys, trained: Container[Person], seed: int) -> Iterator[Change]:
    """Choose a few respondents, and ways to change or remove their answers."""
    generator = random.Random(seed)
    for number, survey in enumerate(surveys.surveys):
        inside = [one for one in survey.respondents if (number, one.id) in trained]
        outside = [one for one in survey.respondents if (number, one.id) not in trained]
        if not inside:
            continue
        first = generator.choice(inside)
        yield Change((number, first.id), _other_answers(survey, first, generator))
        # Where rows that are alike count as one, these make a duplicate across the sides.
        for _ in range(max(1, _PAIRS // len(surveys.surveys))):
            one, other = generator.choice(inside), generator.choice(outside or inside)
            yield Change((number, one.id), other.answers)
            yield Change((number, other.id), one.answers)
        # Rows with no id would be renumbered. If sides go by rank, one of these two moves somebody.
        if survey.schema.id and not any(one.id.startswith("row-") for one in survey.respondents):
            yield from (Change((number, one.id), times=0) for one in (first, *outside[:1]))


def _other_answers(
    survey: Survey, respondent: Respondent, generator: random.Random
) -> tuple[str | None, ...]:
    """Another answer to every question that has a choice of them."""
    answers = []
    for question, given in zip(survey.schema.questions.values(), respondent.answers, strict=False):
        choices = possible_answers(question) if question.is_bounded else []
        others = [answer for answer in choices if answer != given]
        answers.append(generator.choice(others) if others else given)
    return tuple(answers)


def revealing_users(
    corpus: Corpus, copy: PostsCopy, config: Config
) -> Iterator[tuple[str, Change]]:
    """Yield named changes to one user that could show outside the noised numbers."""
    train = split_users(corpus, config.data, config.seed, config.sites).without_silent().train
    holders = Counter(user.level for user in train)
    user = min(train, key=lambda one: holders[one.level])  # A rare label is the likeliest to show.
    person = copy.person(user, corpus)
    yield "another label", Change(person, (_OWN_WORDS,), {"label": holders.most_common(1)[0][0]})
    yield "a label of their own", Change(person, cells={"label": "own label"})
    yield "no label", Change(person, cells={"label": ""})
    yield "no posts", Change(person, ())
    if config.data.site_column and not config.sites.as_clients:
        yield "a site of their own", Change(person, cells={"site": "own site"})


def revealing_respondents(surveys: Surveys, config: Config) -> Iterator[tuple[str, Change]]:
    """Yield named changes to one respondent that could show outside the noised numbers."""
    survey = surveys.surveys[0]
    schema = survey.schema
    train = split_respondents(surveys, config.data, config.seed)[survey.name]["train"]
    one, other = random.Random(config.seed).choices(train or survey.respondents, k=2)
    same = Change((0, one.id), one.answers)
    yield "other answers", replace(same, content=other.answers)
    if open_ended := [name for name, own in schema.questions.items() if own.other or own.text]:
        yield "words of their own", replace(same, cells=dict.fromkeys(open_ended, _OWN_WORDS))
    yield "no answers", replace(same, content=(None,) * len(one.answers))
    if failing := {name: own[0] for name, own in schema.invalid_if.items() if own}:
        yield "a failed validity check", replace(same, cells=failing)
    if all(map(has_id, survey.respondents)):
        yield "three visits", replace(same, times=3)
    if config.data.site_column and not config.sites.as_clients:
        yield "a site of their own", replace(same, cells={config.data.site_column: "own site"})
