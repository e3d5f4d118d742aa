"""`fedmental examples`: write the synthetic files that the tutorials use."""

import io
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import NormalDist

from fedmental.config.settings import PathLike
from fedmental.data.corpus import TREATMENT
from fedmental.data.posts.synthetic import generate_users
from fedmental.runs.folder import check_unused
from fedmental.runs.predictions import write_cells
from fedmental.system.writing import write_folder

_USERS = 1000
_OFTEN = ("Never", "Sometimes", "Often", "Always")
_AGREE = ("Strongly disagree", "Disagree", "Agree", "Strongly agree")
_NO_YES = ("No", "Yes")

Question = tuple[str, Sequence[str], float]
"""A column's name, its answers from least to most, and how closely they follow distress."""

_CLINIC: list[Question] = [
    ("I feel sad", _OFTEN, 0.75),
    ("I feel tired", _OFTEN, 0.55),
    ("I have trouble sleeping", _OFTEN, 0.6),
    ("I feel nervous", _OFTEN, 0.6),
    ("I drink coffee", _OFTEN, 0.0),
]
_NEW_SITE: list[Question] = [
    ("I have been feeling unhappy", _AGREE, 0.75),
    ("I am exhausted most days", _AGREE, 0.55),
    ("I sleep well", _AGREE, -0.6),
    ("I often feel anxious", _AGREE, 0.6),
    ("I travel to work by bus", _NO_YES, 0.0),
]


def examples(out: PathLike) -> Path:
    """Write `posts.csv`, three clinics' surveys under `clinics/`, and `new-site.csv` into `out`."""
    check_unused(out)
    source = generate_users(_USERS)
    posts = [
        [user, post.text, "depression" if source.levels[user] == TREATMENT else "control"]
        for user, own in source.posts.items()
        for post in own
    ]
    north = _survey("north", 900, _CLINIC, "Needs support", 0.0)
    south = _survey("south", 700, _CLINIC[:4], "Needs support", 0.2)
    west = _survey(
        "west", 600, [*_CLINIC[1:], ("I feel lonely", _NO_YES, 0.5)], "Needs support", -0.1
    )
    files = {
        "posts.csv": _csv([["user_id", "text", "label"], *posts]),
        "clinics/north.csv": _csv(north),
        # As files really arrive: under a title, with semicolons, or in capitals.
        "clinics/south.csv": _csv([["South clinic, synthetic"], *south]).replace(b",", b";"),
        "clinics/west.csv": _csv([west[0], *([cell.upper() for cell in row] for row in west[1:])]),
        "new-site.csv": _csv(_survey("new", 500, _NEW_SITE, "Was offered help", -1.1)),
    }
    write_folder(Path(out), files)
    return Path(out).absolute()


def _survey(
    site: str, people: int, questions: list[Question], outcome: str, shift: float
) -> list[list[str]]:
    """Return a header and rows, in which one hidden level of distress drives the answers."""
    generator = random.Random(site)
    rows = [["Participant ID", "Email", "Gender", *(name for name, _, _ in questions), outcome]]
    for number in range(people):
        distress = generator.gauss(shift)
        answers = [
            _answer(own, loading * distress, loading, generator.gauss)
            for _, own, loading in questions
        ]
        needs_help = distress + generator.gauss(0, 0.5) > 0.5
        person = [
            f"{site}-{number:04d}",
            f"{site}{number}@example.org",
            generator.choice(["woman", "man"]),
        ]
        rows.append([*person, *answers, _NO_YES[needs_help]])
    return rows


def _answer(
    answers: Sequence[str], level: float, loading: float, gauss: Callable[[], float]
) -> str:
    rank = NormalDist().cdf(level + (1 - loading**2) ** 0.5 * gauss())
    return answers[min(int(rank * len(answers)), len(answers) - 1)]


def _csv(rows: Sequence[Sequence[str]]) -> bytes:
    write_cells(text := io.StringIO(), rows)
    return text.getvalue().encode()
