"""What an epsilon means and what it rests on, in the words of warnings, cards and statements."""

import math

from fedmental.config.settings import Config
from fedmental.data.surveys.loading import is_linked, links_by_answers
from fedmental.data.surveys.survey import Surveys

SEEDED = (
    "This epsilon is simulated: the noise is seeded, and whoever knows the seed can subtract it. "
    "To protect anybody, start afresh with --privacy.noise secure."
)
SCORED_ACROSS_THE_CUT = (
    "Validation and test respondents are real, and the server can read the answers of whoever is "
    "scored across the cut. No epsilon covers them."
)
_UNITS = {
    "user": "The unit is one user, with all their posts and their label.",
    "respondent": "The unit is one respondent, with all their answers.",
    "row": "The unit is one row of the data, which has no ids. Below, read 'row' for 'person'. "
    "Somebody with several rows has less protection.",
}
PUBLIC_PARTITION = "This epsilon holds only if the partition is public"


def partition_caveats(config: Config, surveys: Surveys | None, groups_rows: bool) -> list[str]:
    """Each way in which rows place people. `groups_rows` says that a person's share one bound."""
    causes = []
    if config.data.partition == "stratified":
        causes.append("one person's rows can move others. Give --data.partition keyed")
    if config.sites.label_skew is not None:
        causes.append("a person's label decides their made-up site. Leave out --sites.label_skew")
    for survey in surveys.surveys if surveys else ():
        if survey.schema.crossed_with:
            causes.append(f"{survey.name} is a cross join, whose rows are placed by their answers")
        elif not survey.keeps_duplicates:
            causes.append(
                "people who answer alike displace each other. Give --data.duplicates keep"
            )
        elif survey.keyed_by_answers:
            causes.append(
                f"the people of {survey.name} are placed by their answers. Add a column that is "
                "not a question to its `same_person`"
            )
        elif (
            surveys
            and groups_rows
            and links_by_answers(survey)
            and is_linked(survey, surveys.surveys)
        ):
            causes.append(
                f"answers decide who in {survey.name} is also in another survey. Remove the "
                "questions from its `same_person`"
            )
    return [f"{PUBLIC_PARTITION}: {cause}." for cause in dict.fromkeys(causes)]


def best_guess(epsilon: float, delta: float) -> float:
    """The highest accuracy between two equally likely neighbours: (e^ε + δ) / (e^ε + 1)."""
    return (1 + delta * math.exp(-epsilon)) / (1 + math.exp(-epsilon))


def meaning(epsilon: float, delta: float, unit: str, trust: str) -> list[str]:
    """Say in plain sentences what an epsilon and a delta promise."""
    question = "whether one person's data was used, or counted as nothing"
    if trust == "local":
        question = "which of two possible sets of data one person gave"
    # Rounded up, since it is a bound.
    percent = math.ceil(1000 * best_guess(epsilon, delta)) / 10
    points = [
        _UNITS[unit],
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
