"""What a model card and an ethics statement both say, in Markdown."""

import html
import re
from collections.abc import Iterable

from fedmental.config.settings import Config
from fedmental.privacy.mechanism import mechanism_of


def as_text(value: object) -> str:
    """Somebody's own words, which can then start no heading, link, tag or emphasis."""
    line = " ".join(str(value).split())
    return html.escape(re.sub(r"([\\`*_\[\]|~#!:$@])", r"\\\1", line), quote=False)


def section(heading: str, points: Iterable[str]) -> str:
    """Return a Markdown heading with a list of points."""
    return f"## {heading}\n\n" + "".join(f"- {point}\n" for point in points)


def not_covered(config: Config) -> list[str]:
    """What an epsilon leaves out."""
    points = [
        f"Validation and test people, who are about {_held_out_share(config):.0%} of everybody. "
        "Which round or epoch was kept may have been chosen on validation people, so the model can "
        "depend on them.",
        "The number of people and their ids, which are treated as public: the epsilon hides what "
        "somebody's data says, and not that they are in the file.",
        "The classes, markers and schemas, which whoever ran it declared to be public.",
        "Where there are sites: which site each person is at, which is treated as public. "
        + _recurring(config),
        "Other runs on the same people, those made for tuning included. Each spends its own "
        "epsilon, and they add up.",
        "What holds for people in general. A model can say something about a person whose data "
        "it never saw.",
    ]
    if mechanism_of(config).draws_respondents and config.setting == "split":
        points.append(
            "A real respondent whose answers cross the cut to be scored. The server can read them."
        )
    if config.sites.model == "personal":
        points.append(
            "A site's personal model, which is fitted with no noise and stays at the site."
        )
    if config.data.folds:
        points.append("Other folds. Each is a run, and a person is trained on in several.")
    if config.features.encoder or config.prompts.model:
        points.append("Whatever the pretrained model learnt before this training.")
    return points


def _held_out_share(config: Config) -> float:
    folds = config.data.folds
    return 1 - (1 - 1 / folds) * 7 / 8 if folds else 0.3


def _recurring(config: Config) -> str:
    if config.data.same_people:
        return "An id that is in several files is protected as one person."
    if config.data.same_people is None:
        return (
            "A run stops if an id recurs in its files. Somebody who has several ids, or is at "
            "several institutions, spends the epsilon for each."
        )
    return "Somebody who is at several sites, or in several files, spends the epsilon at each."
