"""Survey respondents' sites, and the options that choose people by them."""

from collections.abc import Mapping

from fedmental.config.settings import Config, DataSettings, as_list
from fedmental.errors import InputError
from fedmental.partitioning.sites import first_at_each_site, made_up_sites, named_sites
from fedmental.records.surveys.survey import Respondent, Surveys

Sides = Mapping[str, dict[str, list[Respondent]]]
"""By survey, then by side."""
SiteOf = dict[str, dict[str, str]]
"""By survey, then by person."""


def respondents_sites(surveys: Surveys, config: Config) -> SiteOf:
    """Empty where there is one survey, and nothing to cut it into sites."""
    if config.sites.count:
        site_of = made_up_sites(config.sites, config.seed)
        return {
            survey.name: {
                one.person: site_of(one.key, str(one.answers[survey.topics[0].position]))
                for one in sorted(survey.respondents, key=lambda one: repr(one.answers))
            }
            for survey in surveys.surveys
        }
    if len(surveys.surveys) == 1 and not config.data.site_column:
        return {}
    return {
        survey.name: {one.person: one.site or survey.name for one in survey.respondents}
        for survey in surveys.surveys
    }


def leave_out_sites(sides: Sides, site_of: SiteOf, data: DataSettings) -> None:
    """They are tested on their usual test people, and nobody else is."""
    known = {site for own in site_of.values() for site in own.values()}
    left_out = named_sites(as_list(data.left_out), known, "--data.left_out")
    if left_out == known:
        raise InputError("--data.left_out leaves no site to train on. Name fewer.")
    for own in sides.values():
        for side, rows in own.items():
            own[side] = [one for one in rows if (one.site in left_out) == (side == "test")]


def cap_each_site(sides: Sides, cap: int, seed: int) -> None:
    people = [(one.site, one.key) for own in sides.values() for one in own["train"]]
    taken = first_at_each_site(people, cap, seed)
    for own in sides.values():
        own["train"] = [one for one in own["train"] if (one.site, one.key) in taken]
