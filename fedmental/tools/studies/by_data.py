"""Fill in the parts of a study that depend on its data: the kind of task, and the sites."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from fedmental.config.parsing import as_arguments, load_config
from fedmental.config.settings import Config, as_list
from fedmental.data.posts.loading import load_corpus
from fedmental.data.posts.partition import with_sites
from fedmental.data.surveys.loading import is_known_survey, load_respondents
from fedmental.data.surveys.partition import respondents_sites
from fedmental.errors import InputError
from fedmental.tools.studies.study_file import Point

TASK = "{task}"
EACH_SITE = "each site"


def suited_to_data(points: Iterable[Point], given: list[str]) -> Iterator[Point]:
    """Expand the placeholders in a study's settings.

    `{task}` in a config's name becomes `posts` or `surveys`. `data.left_out: each site` becomes one
    setting for each site.
    """
    task = ""
    for point in points:
        if TASK in point.config:
            task = task or _task(given)
            point = replace(point, config=point.config.replace(TASK, task))
        if point.options.get("data.left_out") != EACH_SITE:
            yield point
            continue
        options = point.options | {"data.left_out": None}
        for site in _sites(load_config(point.config, as_arguments(options) + given)):
            axes = point.axes | {"data.left_out": site}
            yield replace(point, options=options | {"data.left_out": [site]}, axes=axes)


def _task(given: list[str]) -> str:
    """Return whether the options point to `posts` or to `surveys`."""
    try:
        data = load_config("surveys/linear", given).data
    except InputError:  # An option that only posts have. Any other fault is reported later.
        return "posts"
    paths = [Path(path) for path in as_list(data.path)]
    is_survey = data.schema or not paths or any(is_known_survey(path, data) for path in paths)
    return "surveys" if is_survey else "posts"


def _sites(config: Config) -> list[str]:
    """List the sites in a config's data. Raises InputError if there are fewer than two."""
    if config.task == "posts":
        users = with_sites(load_corpus(config.data), config.sites, config.data, config.seed)
        sites = {user.site for user in users}
    else:
        surveys = load_respondents(config.data)
        site_of = respondents_sites(surveys, config.data, config.sites, config.seed)
        sites = {site for own in site_of.values() for site in own.values()}
    if len(sites) < 2:
        raise InputError(
            "The study leaves out each site in turn, and the data has none. Give several paths, "
            "--data.site_column or --sites.count."
        )
    return sorted(sites)
