"""A site's people for a recipe. They are read and featurised again only if something changes."""

from fedmental.config.settings import Config
from fedmental.deployment.holdings import Holdings
from fedmental.deployment.memory import remembered
from fedmental.deployment.people import People, people_at
from fedmental.deployment.policy import Site
from fedmental.deployment.post_holdings import PostHoldings, describe_people
from fedmental.deployment.protocol import VERSION, Description, Study
from fedmental.deployment.site_survey import SiteSurvey
from fedmental.deployment.survey_holdings import SurveyHoldings


def description_of(site: Site, recipe: str, asks_class_counts: bool) -> Description:
    policy = site.policy
    # Only a site that would send its people's updates in the clear tells these.
    tells_counts = asks_class_counts and not policy.is_protected
    _, own = _read(site, recipe)
    if isinstance(own, People):
        told = describe_people(own, tells_counts)
    else:
        told = own.described(tells_counts)
    fewest = policy.fewest_people or 1
    withheld = [side for side, people in told.pop("held_out").items() if 0 < people < fewest]
    told["counts"] = told["counts"] | dict.fromkeys(withheld, 0)
    return Description(
        version=VERSION,
        is_exact=policy.exact_evaluation,
        is_protected=policy.is_protected,
        withholds_a_side=bool(withheld),
        **told,
    )


def holdings_at(site: Site, recipe: str, study_text: str = "") -> Holdings:
    """With no study, a posts site takes itself to be the only one."""

    def hold() -> Holdings:
        config, own = _read(site, recipe)
        study = Study.read(study_text or "{}")
        if isinstance(own, People):
            return PostHoldings(site, config, study, own)
        return SurveyHoldings(site, config, study, own)

    return remembered(site, "holdings", (site.policy, recipe, study_text), hold)


def _read(site: Site, recipe: str) -> tuple[Config, People | SiteSurvey]:
    def read() -> tuple[Config, People | SiteSurvey]:
        config = site.config(recipe)
        if config.task == "posts":
            return config, people_at(site, config.data)
        return config, SiteSurvey(site, config, site.policy.name)

    return remembered(site, "people", (site.policy, recipe), read)
