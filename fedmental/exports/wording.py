"""What a model card and an ethics statement both say, in Markdown."""

import html
import math
import re
from collections.abc import Iterable

from fedmental.config.settings import Config


def as_text(value: object) -> str:
    """Somebody's own words, which can then start no heading, link, tag or emphasis."""
    line = " ".join(str(value).split())
    return html.escape(re.sub(r"([\\`*_\[\]|~#!:$@])", r"\\\1", line), quote=False)


def section(heading: str, points: Iterable[str]) -> str:
    return f"## {heading}\n\n" + "".join(f"- {point}\n" for point in points)


def best_guess(epsilon: float, delta: float) -> float:
    """The highest accuracy between two equally likely neighbours: (e^ε + δ) / (e^ε + 1)."""
    return (1 + delta * math.exp(-epsilon)) / (1 + math.exp(-epsilon))


def meaning(epsilon: float, delta: float, task: str, trust: str) -> list[str]:
    unit = "one user, with all their posts and their label"
    if task == "surveys":
        unit = "one respondent, with all their answers"
    question = "whether one person's data was used, or counted as nothing"
    if trust == "local":
        question = "which of two possible sets of data one person gave"
    # Rounded up, since it is a bound.
    percent = math.ceil(1000 * best_guess(epsilon, delta)) / 10
    points = [
        f"The unit is {unit}.",
        f"Epsilon is {epsilon:.4g} and delta is {delta:g}, for the whole of one run. The smaller "
        "they are, the less any one person can change what is released.",
        f"Suppose that somebody has the model and everybody else's data, and must guess "
        f"{question}, where both are equally likely. They can be right at most {percent:g}% of "
        "the time. A coin is right 50% of the time.",
    ]
    if percent > 95:
        points.append("At this epsilon, the bound promises very little.")
    if delta:
        points.append(
            "Delta is the slack in the bound, loosely the chance that it fails. It should be well "
            "below one over the number of people."
        )
    return points


def not_covered(config: Config) -> list[str]:
    """What an epsilon leaves out."""
    points = [
        "Validation and test people. Which round or epoch was kept may have been chosen on "
        "validation people, so the model can depend on them.",
        "The number of people and their ids, which are treated as public: the epsilon hides what "
        "somebody's data says, and not that they are in the file.",
        "The names of classes, and any markers and schemas.",
        "Other runs on the same people, those made for tuning included. Each spends its own "
        "epsilon, and they add up.",
        "What holds for people in general. A model can say something about a person whose data "
        "it never saw.",
    ]
    if config.survey_mechanism == "synthetic" and config.setting == "split":
        points.append(
            "A real respondent whose answers cross the cut to be scored. The server can read them."
        )
    if config.sites.model == "personal":
        points.append(
            "A site's personal model, which is fitted with no noise and stays at the site."
        )
    if config.data.folds:
        points.append("Other folds. Each is a run, and a person is trained on in several.")
    if config.data.exclude_labels or config.data.remove_disclosures:
        points.append("How many people were left out for their label, or for having no post left.")
    if config.features.encoder or config.prompts.model:
        points.append("Whatever the pretrained model learnt before this training.")
    return points
