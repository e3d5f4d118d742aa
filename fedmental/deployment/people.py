"""Who a posts site serves. At a protected site, no option of the coordinator's changes that."""

import logging
from dataclasses import dataclass, replace

from fedmental.config.settings import DataSettings, as_list
from fedmental.deployment.classes import agreed_classes
from fedmental.deployment.memory import remembered_reading
from fedmental.deployment.policy import Refused, Site
from fedmental.deployment.protocol import Labels
from fedmental.deployment.withdrawal import left_out
from fedmental.partitioning.keyed import keyed_sides
from fedmental.records.corpus import Corpus, User
from fedmental.records.labels import label_text
from fedmental.records.leakage import is_disclosure
from fedmental.records.loading import read_everybody

log = logging.getLogger(__name__)

_CSSRS_LABELS = frozenset({"supportive", "indicator", "ideation", "behavior", "attempt"})
_LABEL_OPTIONS = "--data.classes all, --data.at_risk and --data.exclude_labels"


@dataclass(frozen=True)
class People:
    """Those in `silent` were left out by an option. They still count, and they send zero.

    A user's `label` is one of `labels`. `sizes` are their numbers of posts, for a weighted sum.
    """

    corpus: Corpus
    sides: dict[str, list[User]]
    labels: Labels
    sizes: dict[str, int]
    silent: frozenset[str]
    may_be_silent: bool


def everybody_at(site: Site, clean: bool = True) -> tuple[Corpus, frozenset[str] | None]:
    """All who have a post and a label. Neither they nor any error depend on a recipe."""
    settings = DataSettings(**site.own_data(), clean=clean)
    return remembered_reading(site, settings, read_everybody)


def people_at(site: Site, settings: DataSettings) -> People:
    corpus, at_risk = everybody_at(site, settings.clean)
    gone = left_out(site, lambda: {user.id for user in corpus.users})
    spelt = {label_text(own): label_text(word) for own, word in site.policy.spellings.items()}
    found = {user.level: spelt.get(user.level, user.level) for user in corpus.users}
    labels, told_as = _told_labels(site, set(found.values()), at_risk, settings)
    excluded = set(map(label_text, as_list(settings.exclude_labels)))
    is_protected = site.policy.is_protected

    users, sizes, silent = [], {}, set()
    for user in corpus.users:
        label = told_as[found[user.level]]
        posts = user.posts
        if settings.remove_disclosures:
            posts = tuple(post for post in posts if not is_disclosure(post))
        is_silent = not posts or label in excluded
        if user.id in gone or (is_silent and not is_protected):
            continue
        if is_silent:
            silent.add(user.id)
        users.append(replace(user, posts=posts or ("",), label=label, site=site.policy.name))
        sizes[user.id] = len(user.posts if is_protected else posts)
    may_be_silent = is_protected and bool(excluded or settings.remove_disclosures)
    sides = keyed_sides(users, corpus, settings)
    return People(corpus, sides, labels, sizes, frozenset(silent), may_be_silent)


def _told_labels(
    site: Site, found: set[str], at_risk: frozenset[str] | None, settings: DataSettings
) -> tuple[Labels, dict[str, str]]:
    """The labels that the coordinator may learn, and which of them each found one is told as."""
    fixed = None if at_risk is None else sorted(at_risk)
    as_found = {label: label for label in found}
    if site.policy.labels:
        listed = set(map(label_text, site.policy.labels))
        if not found <= listed:
            log.error("The policy's `labels` lack %s.", ", ".join(sorted(found - listed)))
            raise Refused("its data has a label that is not in its policy's `labels`. Add it.")
        return Labels(names=sorted(listed), at_risk=fixed), as_found
    own = Labels(names=sorted(found), at_risk=fixed)
    if not site.policy.is_protected or len(found) <= 2:
        return own, as_found
    task = agreed_classes({site.policy.name: own}, DataSettings())
    if set(task.classes) == found:
        return own, as_found
    if found <= _CSSRS_LABELS:
        return Labels(names=sorted(_CSSRS_LABELS)), as_found
    # A run with no options sees these labels only merged, so no other run sees more.
    if settings.classes == "all" or settings.at_risk or settings.exclude_labels:
        raise Refused(
            f"{_LABEL_OPTIONS} would tell which labels its people have. Leave them out, or have "
            "the site list all possible `labels` in its policy."
        )
    merged = Labels(names=list(task.classes), at_risk=list(task.at_risk))
    return merged, task.class_of[site.policy.name]
