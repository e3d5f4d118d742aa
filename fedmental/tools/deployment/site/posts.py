"""A site's users and their posts, under a study's classes."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from fedmental.config.settings import Config, DataSettings, as_list
from fedmental.data.corpus import Corpus, Source, User
from fedmental.data.labels import CSSRS_LABELS, label_text
from fedmental.data.partition import keyed_sides
from fedmental.data.posts.leakage import is_disclosure
from fedmental.data.posts.loading import read_everybody
from fedmental.data.posts.partition import Split
from fedmental.data.posts.times import in_time_order
from fedmental.errors import InputError
from fedmental.features.examples import Examples, Outcome
from fedmental.features.posts import feature_arguments, make_examples, selector
from fedmental.features.prepared import Prepared
from fedmental.tools.deployment.policy import Refused, Site
from fedmental.tools.deployment.protocol import Labels, Study, agreed_classes
from fedmental.tools.deployment.site.data import (
    Holdings,
    Trainees,
    left_out,
    remembered_reading,
    undeclared,
)
from fedmental.tools.deployment.site.ledger import check_knows

log = logging.getLogger(__name__)


def everybody_at(site: Site, clean: bool = True) -> tuple[Corpus, Source]:
    """All who have a post and a label. Neither they nor any error depend on a recipe."""
    settings = DataSettings(**site.own_data(), clean=clean)
    return remembered_reading(site, settings, read_everybody)


class SitePosts:
    """A site's users in their splits, without those who withdrew.

    Those in `silent` were left out by an option. They still count, and they send zero. A user's
    `label` is one of `labels`. `sizes` are their numbers of posts, for a weighted sum.
    """

    def __init__(self, site: Site, config: Config) -> None:
        self.site, self.config = site, config
        policy, settings, is_private = site.policy, config.data, config.privacy.epsilon is not None
        corpus, source = everybody_at(site, settings.clean)
        ids = {user.id for user in (*corpus.users, *corpus.silent)}
        check_knows(site, ids)
        gone = left_out(site, ids)
        spelt = {label_text(own): label_text(word) for own, word in policy.spellings.items()}
        found = {user.level: spelt.get(user.level, user.level) for user in corpus.users}
        self.labels = _declared_labels(site, set(found.values()), source, config)
        excluded = set(map(label_text, as_list(settings.exclude_labels)))
        is_protected = policy.is_protected or is_private

        users = []
        self.sizes: dict[str, int] = {}
        self.silent: set[str] = set()
        for user in corpus.users:
            label = found[user.level]
            posts, times = user.posts, user.times
            if settings.remove_disclosures:
                posts, times = in_time_order([p for p in user.history if not is_disclosure(p.text)])
            is_silent = not posts or label in excluded
            if user.id in gone or (is_silent and not is_protected):
                continue
            if is_silent:
                self.silent.add(user.id)
            users.append(
                replace(user, posts=posts or ("",), times=times, label=label, site=policy.name)
            )
            self.sizes[user.id] = len(user.posts if is_protected else posts)
        counts_unlabelled = is_private or not policy.serves_exact
        for user in corpus.silent if counts_unlabelled else ():
            if user.id not in gone:
                self.silent.add(user.id)
                users.append(replace(user, site=policy.name))
        self._undeclared = ["people"] if corpus.silent and not counts_unlabelled else []
        self.may_be_silent = is_protected and bool(excluded or settings.remove_disclosures)
        self.corpus = corpus
        self.sides = keyed_sides(users, corpus, settings)

    def described(self, tells_counts: bool) -> dict[str, Any]:
        """Return the fields of a posts site's `Description`."""
        train = self.sides["train"]
        return {
            "people": len(train),
            "counts": {side: len(users) for side, users in self.sides.items()},
            "held_out": {side: len(self.sides[side]) for side in ("validation", "test")},
            "labels": self.labels,
            "undeclared": self._undeclared,
            "counts_left_out": self.may_be_silent,
            "class_counts": Counter(user.label for user in train) if tells_counts else None,
        }

    def holdings(self, study: Study) -> Holdings:
        return PostHoldings(self, study)


def _declared_labels(site: Site, found: set[str], source: Source, config: Config) -> Labels:
    """Return the list that the policy or a known corpus fixed, whichever of its labels occur."""
    names = set(map(label_text, site.policy.labels)) or source.known_labels or CSSRS_LABELS
    if found <= names:
        fixed = None if source.at_risk is None else sorted(source.at_risk)
        return Labels(names=sorted(names), at_risk=fixed)
    if not site.policy.labels:
        raise undeclared(site, config, "labels are")
    log.error("The policy's `labels` lack %s.", ", ".join(sorted(found - names)))
    raise Refused("its data has a label that is not in its policy's `labels`. Add it.")


class PostHoldings(Holdings):
    """A posts site's data set for one study: one outcome, with one row a person."""

    unbounded_sums = 1

    def __init__(self, own: SitePosts, study: Study) -> None:
        name = own.site.policy.name
        try:
            alone = agreed_classes({name: own.labels}, own.config.data)
        except InputError:  # The site's own labels come to no classes.
            alone = Study()
        if not study.classes:
            study = alone.model_copy(
                update={"run": study.run, "site_is_client": study.site_is_client}
            )
        super().__init__(own.site, own.config, study)
        class_of = study.class_of.get(name, {})
        if len(study.classes) < 2 or not set(class_of.values()) <= set(study.classes):
            raise Refused("the request's classes are malformed.")
        labels = {label: class_of.get(label) for label in own.labels.names}
        is_as_alone = (
            alone.classes == study.classes and labels.items() >= alone.class_of[name].items()
        )
        self.variant = "" if is_as_alone else repr((study.classes, labels))
        self._own = own
        self.outcomes = [Outcome("", study.classes, [])]
        # A silent user needs a class too, though nothing reads it.
        self.sides = {
            side: [replace(one, label=class_of.get(one.label, study.classes[0])) for one in users]
            for side, users in own.sides.items()
        }
        for side, users in self.sides.items():
            self.rows[side] = tuple(user for user in users if user.id not in own.silent)
        ids = {side: [user.id for user in users] for side, users in self.sides.items()}
        self.hosted = [ids["train"]] if study.site_is_client else [[one] for one in ids["train"]]
        self.held_out = ids
        self.may_be_silent = own.may_be_silent
        self._train = [*self.sides["train"], User("", "", ("made up",), label=study.classes[0])]

    @cached_property
    def model_arguments(self) -> dict[str, Any]:
        return feature_arguments(self.config) | {"num_classes": len(self.study.classes)}

    @cached_property
    def _select(self) -> Callable[[Sequence[User]], Examples]:
        users = [user for own in (self.sides | {"train": self._train}).values() for user in own]
        whole = make_examples(users, self.study.classes, self.config)
        return selector(replace(whole, sizes=tuple(self._own.sizes.get(u.id, 1) for u in users)))

    def examples_of(self, rows: Any) -> Examples:
        return self._select(rows)

    @cached_property
    def trainees(self) -> Trainees:
        train = self._select(self._train)
        speaks = [user.id not in self._own.silent for user in self.sides["train"]]
        if not self.study.site_is_client:
            return Trainees(train, speaks)
        speaking = [row for row, does in enumerate(speaks) if does]
        shard = train.grouped([speaking], batch_size=self.config.trainer.batch_size)
        return Trainees(shard, [len(speaking)])

    def prepared(self, config: Config) -> Prepared:
        corpus = replace(
            self._own.corpus,
            users=tuple(user for users in self.rows.values() for user in users),
            classes=tuple(self.study.classes),
            at_risk=tuple(self.study.at_risk),
            silent=(),
        )
        return Prepared.of_posts(corpus, Split(**self.rows), self._select, config)
