"""Who a posts site serves. At a protected site, no option of the coordinator's changes that."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace

from fedmental.config.settings import DataSettings, as_list
from fedmental.deployment.policy import Refused, Site
from fedmental.deployment.withdrawal import left_out
from fedmental.errors import InputError
from fedmental.partitioning.keyed import keyed_sides
from fedmental.records.corpus import Corpus, Notes, Source, User
from fedmental.records.labels import Task, define_task, label_text
from fedmental.records.leakage import is_disclosure
from fedmental.records.loading import load_corpus

log = logging.getLogger(__name__)

_CSSRS_LABELS = frozenset({"supportive", "indicator", "ideation", "behavior", "attempt"})
_LABEL_OPTIONS = "--data.classes all, --data.at_risk and --data.exclude_labels"


@dataclass(frozen=True)
class People:
    """Those in `silent` were left out by an option. They still count, and they send zero.

    `sizes` are their numbers of posts, as they go into a weighted sum.
    """

    sides: dict[str, list[User]]
    classes: tuple[str, ...]
    at_risk: tuple[str, ...]
    sizes: dict[str, int]
    silent: frozenset[str] = frozenset()
    may_be_silent: bool = False


def people_at(site: Site, settings: DataSettings) -> People:
    if site.policy.is_protected:
        return _fixed_people(site, settings)
    gone = left_out(site, lambda: {user.id for user in whole_corpus(settings).users})
    corpus = load_corpus(settings)
    users = [user for user in corpus.users if user.id not in gone]
    sizes = {user.id: len(user.posts) for user in users}
    return People(keyed_sides(users, corpus, settings), corpus.classes, corpus.at_risk, sizes)


def whole_corpus(settings: DataSettings) -> Corpus:
    """Everybody who has a post and a label. Neither it nor its errors depend on a recipe."""
    return load_corpus(
        replace(
            settings,
            classes="all",
            at_risk=None,
            exclude_labels=None,
            remove_disclosures=False,
            train_samples=None,
            test_samples=None,
        )
    )


def _fixed_people(site: Site, settings: DataSettings) -> People:
    corpus = whole_corpus(settings)
    gone = left_out(site, lambda: {user.id for user in corpus.users})
    class_of, task = _classes(site, corpus, settings)
    users, sizes, silent = [], {}, set()
    for user in corpus.users:
        if user.id in gone:
            continue
        posts = user.posts
        if settings.remove_disclosures:
            posts = tuple(post for post in posts if not is_disclosure(post))
        if not posts or user.level not in class_of:
            silent.add(user.id)
        label = class_of.get(user.level, task.classes[0])
        users.append(replace(user, posts=posts or ("",), label=label))
        sizes[user.id] = len(user.posts)
    return People(
        keyed_sides(users, corpus, settings),
        task.classes,
        task.at_risk,
        sizes,
        frozenset(silent),
        bool(settings.exclude_labels or settings.remove_disclosures),
    )


def _classes(site: Site, corpus: Corpus, settings: DataSettings) -> tuple[dict[str, str], Task]:
    """Each kept label's class. They follow from public labels, and not from who has which."""
    labels = _public_labels(site, corpus)
    if labels is None:
        if settings.classes == "all" or settings.at_risk or settings.exclude_labels:
            raise Refused(
                f"{_LABEL_OPTIONS} would tell which labels its people have. Leave them out, or "
                "have the site list all possible `labels` in its policy."
            )
        task = _task(corpus.classes, corpus, settings)
    else:
        excluded = set(map(label_text, as_list(settings.exclude_labels)))
        if unknown := excluded - labels:
            raise Refused(
                f"--data.exclude_labels names {min(unknown)[:80]!r}. "
                f"Choose from: {', '.join(sorted(labels))}."
            )
        try:
            task = _task(labels - excluded, corpus, settings)
        except InputError as error:  # It names public labels only.
            raise Refused(str(error)) from error
    return task.class_of["its data"], task


def _public_labels(site: Site, corpus: Corpus) -> frozenset[str] | None:
    """The policy's, or those that every run is told. None where runs see them only merged."""
    found = frozenset(corpus.classes)
    if site.policy.labels:
        listed = frozenset(map(label_text, site.policy.labels))
        if not found <= listed:
            log.error("The policy's `labels` lack %s.", ", ".join(sorted(found - listed)))
            raise Refused("its data has a label that is not in its policy's `labels`. Add it.")
        return listed
    if set(_task(found, corpus, DataSettings()).classes) == found:
        return found
    return _CSSRS_LABELS if found <= _CSSRS_LABELS else None


def _task(labels: Collection[str], corpus: Corpus, settings: DataSettings) -> Task:
    (described,) = corpus.sources.values()
    # A table's labels say for themselves which are at risk. Other layouts fix that.
    at_risk = None if described["layout"] == "table" else frozenset(corpus.at_risk)
    source = Source(described["layout"], {}, {label: label for label in labels}, at_risk)
    return define_task({"its data": source}, settings, Notes())
