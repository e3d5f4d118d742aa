"""A posts study's classes, from all its sites' labels. One site need not have them all."""

from collections.abc import Mapping

from fedmental.config.settings import DataSettings, as_list
from fedmental.deployment.protocol import Labels
from fedmental.errors import InputError
from fedmental.records.corpus import Notes, Source
from fedmental.records.labels import Task, define_task, label_text


def agreed_classes(told: Mapping[str, Labels], settings: DataSettings) -> Task:
    """As a simulation merges the sites' files. An excluded label has no class."""
    each = "; ".join(f"{site} has {', '.join(own.names)}" for site, own in told.items())
    excluded = set(map(label_text, as_list(settings.exclude_labels)))
    unknown = excluded.difference(*(own.names for own in told.values()))
    if unknown:
        raise InputError(f"--data.exclude_labels: no site has {min(unknown)!r}. ({each}.)")
    sources = {}
    for site, own in told.items():
        # A clinic with only patients is read as the site that has their controls too.
        wider = [one for one in told.values() if set(own.names) <= set(one.names)]
        widest = max(wider, key=lambda one: len(one.names))
        kept = {label: label for label in widest.names if label not in excluded}
        fixed = None if own.at_risk is None else frozenset(own.at_risk)
        sources[site] = Source("site", {}, kept, fixed)
    remedy = "A site can give its labels the study's words, under `spellings` in its policy"
    try:
        task = define_task(sources, settings, Notes())
    except InputError as error:
        raise InputError(f"{error} ({each}.) {remedy}.") from error
    classes_at = [set(own.values()) for own in task.class_of.values()]
    if len(task.classes) > 2 and set(task.classes) not in classes_at:
        raise InputError(
            f"No site has all the classes, so one may be spelt in two ways: {each}. {remedy}. If "
            "they all differ, have one site list them all under `labels`."
        )
    return task
