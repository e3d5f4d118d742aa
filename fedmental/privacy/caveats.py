"""What a private run's epsilon rests on, as the terminal and `result.json` say it."""

from fedmental.config.settings import Config
from fedmental.data.surveys.loading import is_linked, links_by_answers
from fedmental.data.surveys.survey import Survey, Surveys

SEEDED = (
    "The noise is seeded, and whoever knows the seed can undo it. For a model that will leave your "
    "hands, give --privacy.noise secure."
)
SCORED_ACROSS_THE_CUT = (
    "Validation and test respondents are real, and the server can read the answers of whoever is "
    "scored across the cut. No epsilon covers them."
)
PUBLIC_PARTITION = "This epsilon holds only if the partition is public"


def partition_caveats(config: Config, surveys: Surveys | None = None) -> list[str]:
    """Each way in which somebody's rows decide where they, or others, are placed."""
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
        elif surveys and _joins_by_answers(survey, surveys, config):
            causes.append(
                f"answers decide who in {survey.name} is also in another survey. Remove the "
                "questions from its `same_person`"
            )
    return [f"{PUBLIC_PARTITION}: {cause}." for cause in dict.fromkeys(causes)]


def _joins_by_answers(survey: Survey, surveys: Surveys, config: Config) -> bool:
    groups_rows = config.survey_mechanism in ("dp-sgd", "synthetic")
    return groups_rows and links_by_answers(survey) and is_linked(survey, surveys.surveys)


def privacy_warnings(config: Config, surveys: Surveys | None = None) -> list[str]:
    if config.privacy.epsilon is None:
        return []
    warnings = partition_caveats(config, surveys)
    if config.data.exclude_labels:
        warnings.append(
            "The number of people is public, so it tells how many --data.exclude_labels left out."
        )
    if config.data.remove_disclosures:
        warnings.append(
            "The number of people is public, so it tells how many had no post left after "
            "--data.remove_disclosures."
        )
    if config.data.conflicting_labels == "drop":
        warnings.append("The number of people is public, so it tells how many had two labels.")
    if config.survey_mechanism == "synthetic" and config.setting == "split":
        warnings.append(SCORED_ACROSS_THE_CUT)
    if config.privacy.noise == "seeded":
        warnings.append(SEEDED)
    return warnings
