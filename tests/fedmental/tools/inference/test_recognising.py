"""Made-up people, of whom it is known who was in the run."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from fedmental.runs.people import SEPARATOR, Person, RunPeople, hashed
from fedmental.tools.inference.recognising import sides_in_run

SIZE = 400
WORDS = [f"w{at}" for at in range(500)]


def respondents(questions, seed, count=SIZE, lean=0.0):
    """Yes-or-no answers that depend on each other, as a scale's do."""
    draw, people = random.Random(seed), []
    for number in range(count):
        share = min(draw.betavariate(2, 3) + lean, 1)
        row = SEPARATOR.join(f"q{at}={draw.random() < share}" for at in range(questions))
        people.append(Person(str(number), True, [(row, str(draw.random() < share))]))
    return people


def users(seed, count=SIZE, posts=4):
    """Each also writes what everybody writes."""
    draw = random.Random(seed)
    own = [[SEPARATOR.join(draw.choices(WORDS, k=12)) for _ in range(posts)] for _ in range(count)]
    return [
        Person(str(number), True, [(row, "ill") for row in [*rows, "thanks"]])
        for number, rows in enumerate(own)
    ]


def side(person):
    return "test" if int(person.id) % 5 == 0 else "train"


def trained_in(file, known, ids_prove=False):
    run = RunPeople("salt", sorted(hashed(one, "salt", side(one)) for one in known))
    found = sides_in_run({str(at): one for at, one in enumerate(file)}, run, ids_prove)
    return {int(key) for key, own in found.items() if own == "train"}


def truly_trained(people):
    return {at for at, one in enumerate(people) if side(one) == "train"}


def renumbered(people, has_id=True):
    return [replace(one, id=str(at), has_id=has_id) for at, one in enumerate(people)]


def some(people, count):
    return random.Random(0).sample(people, count)


@pytest.mark.parametrize("questions", [1, 3, 6, 9, 12, 16, 40])
@pytest.mark.parametrize("lean", [0, 0.4])
def test_strangers_are_kept_though_they_share_ids_and_answers(questions, lean):
    for seed in range(1, 4):
        strangers = respondents(questions, seed, 200, lean)
        assert not trained_in(strangers, respondents(questions, 0))


def test_two_files_that_are_sorted_alike_are_not_the_same_people():
    first, second = (sorted(respondents(2, s), key=lambda one: one.rows[0][0]) for s in (0, 1))
    assert not trained_in(renumbered(second), renumbered(first))


@pytest.mark.parametrize("questions", [1, 3, 9, 16, 40])
@pytest.mark.parametrize("count", [30, 200, SIZE])
def test_respondents_with_their_ids_are_found_exactly(questions, count):
    known = respondents(questions, 0)
    file = some(known, count)
    strangers = [replace(one, id=f"new{one.id}") for one in respondents(questions, 1, 100)]
    assert trained_in(file + strangers, known) == truly_trained(file)


@pytest.mark.parametrize("questions", [1, 3, 9, 16, 40])
def test_a_shuffled_copy_with_no_ids_leaves_the_test_peoples_answers(questions):
    known = respondents(questions, 0)
    file = renumbered(some(known, SIZE), has_id=False)
    found = trained_in(file, known)
    left = Counter(one.rows[0] for at, one in enumerate(file) if at not in found)
    assert left == Counter(one.rows[0] for one in known if side(one) == "test")


@pytest.mark.parametrize("questions", [7, 9, 12, 16, 40])
def test_half_of_a_file_with_no_ids_loses_its_training_share(questions):
    known = respondents(questions, 0)
    file = some(known, SIZE // 2)
    found = trained_in(renumbered(file, has_id=False), known)
    assert len(found) == pytest.approx(len(truly_trained(file)), abs=8)


@pytest.mark.parametrize("make", [users, lambda seed: respondents(40, seed)])
@pytest.mark.parametrize("count", [1, 3, 100])
def test_a_few_renumbered_people_are_found_among_strangers(make, count):
    known = make(0)
    file = known[101 : 101 + count]
    assert trained_in(renumbered(file + make(1)[:150]), known) == truly_trained(file)


@pytest.mark.parametrize("posts", [4, 400])
def test_users_are_found_with_fewer_or_further_posts(posts):
    known, later = users(0, 20, posts), users(1, 20, posts)
    fewer = [replace(one, rows=one.rows[: posts // 4]) for one in known[:10]]
    further = [replace(one, rows=one.rows + later[at].rows) for at, one in enumerate(known)][10:]
    file = [replace(one, id=f"new{one.id}") for one in fewer + further]
    assert trained_in(file, known) == truly_trained(known)


def test_one_shared_quotation_is_not_one_person():
    known, strangers = users(0, posts=8), users(1, posts=8)
    strangers[7].rows.append(known[9].rows[0])
    assert not trained_in(strangers, known)


def test_ids_prove_it_only_when_the_user_says_so_and_row_numbers_never_do():
    known, later = users(0), users(1)
    assert not trained_in(later, known)
    assert trained_in(later, known, ids_prove=True) == truly_trained(later)
    assert not trained_in(renumbered(later, has_id=False), known, ids_prove=True)
