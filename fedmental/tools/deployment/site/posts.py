"""A site's users and their posts, under a study's classes."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from lightning import LightningModule

from fedmental.config.settings import Config, DataSettings, as_list
from fedmental.data.corpus import Corpus, Source, User
from fedmental.data.labels import CSSRS_LABELS, label_text
from fedmental.data.partition import keyed_sides
from fedmental.data.posts.leakage import is_disclosure
from fedmental.data.posts.loading import read_everybody
from fedmental.data.posts.partition import Split
from fedmental.errors import InputError
from fedmental.features.examples import Examples
from fedmental.features.posts import feature_arguments, make_examples, selector
from fedmental.features.prepared import Prepared
from fedmental.metrics.answering import logits_of, weighted_loss
from fedmental.metrics.decision import Decision
from fedmental.metrics.predictions import Predictions
from fedmental.privacy.public import PublicFacts
from fedmental.runs.task import LocalTask
from fedmental.tools.deployment.confusion_counts import posts_counts
from fedmental.tools.deployment.policy import Refused, Site
from fedmental.tools.deployment.protocol import Labels, Study, agreed_classes, told_facts
from fedmental.tools.deployment.site.data import (
    Holdings,
    Trainees,
    left_out,
    remembered_reading,
    undeclared,
)
from fedmental.tools.deployment.site.ledger import check_knows
from strategies.randomness import Vector

log = logging.getLogger(__name__)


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
    facts: PublicFacts


def everybody_at(site: Site, clean: bool = True) -> tuple[Corpus, Source]:
    """All who have a post and a label. Neither they nor any error depend on a recipe."""
    settings = DataSettings(**site.own_data(), clean=clean)
    return remembered_reading(site, settings, read_everybody)


def people_at(site: Site, config: Config) -> People:
    """Read and split a site's users, without those who withdrew."""
    settings, is_private = config.data, config.privacy.epsilon is not None
    corpus, source = everybody_at(site, settings.clean)
    ids = {user.id for user in (*corpus.users, *corpus.silent)}
    check_knows(site, ids)
    gone = left_out(site, lambda: ids)
    spelt = {label_text(own): label_text(word) for own, word in site.policy.spellings.items()}
    found = {user.level: spelt.get(user.level, user.level) for user in corpus.users}
    labels = _declared_labels(site, set(found.values()), source, config)
    excluded = set(map(label_text, as_list(settings.exclude_labels)))
    is_protected = site.policy.is_protected or is_private

    users, sizes, silent = [], {}, set()
    for user in corpus.users:
        label = found[user.level]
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
    counts_unlabelled = is_private or not site.policy.serves_exact
    for user in corpus.silent if counts_unlabelled else ():
        if user.id not in gone:
            silent.add(user.id)
            users.append(replace(user, site=site.policy.name))
            sizes[user.id] = 1
    lacks = {"people"} if corpus.silent and not counts_unlabelled else set()
    facts = PublicFacts("user", undeclared=frozenset(lacks))
    may_be_silent = is_protected and bool(excluded or settings.remove_disclosures)
    sides = keyed_sides(users, corpus, settings)
    return People(corpus, sides, labels, sizes, frozenset(silent), may_be_silent, facts)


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


def describe_people(people: People, tells_counts: bool) -> dict[str, Any]:
    """Return the fields of a posts site's `Description`."""
    train = people.sides["train"]
    return {
        "people": len(train),
        "counts": {side: len(users) for side, users in people.sides.items()},
        "held_out": {side: len(people.sides[side]) for side in ("validation", "test")},
        "labels": people.labels,
        **told_facts(people.facts),
        "counts_left_out": people.may_be_silent,
        "class_counts": Counter(user.label for user in train) if tells_counts else None,
    }


class PostHoldings(Holdings):
    """A posts site's data set for one study."""

    unbounded_sums = 1

    def __init__(self, site: Site, config: Config, study: Study, people: People) -> None:
        name = site.policy.name
        alone = _study_alone(name, people, config)
        if not study.classes and alone:
            study = study.model_copy(update=alone)
        super().__init__(site, config, study)
        class_of = study.class_of.get(name, {})
        if len(study.classes) < 2 or not set(class_of.values()) <= set(study.classes):
            raise Refused("the request's classes are malformed.")
        labels = {label: class_of.get(label) for label in people.labels.names}
        is_as_alone = alone and alone["classes"] == study.classes
        is_as_alone = is_as_alone and labels.items() >= alone["class_of"][name].items()
        self.variant = "" if is_as_alone else repr((study.classes, labels))
        self._silent = people.silent
        self._people = people
        # A silent user needs a class too, though nothing reads it.
        self.sides = {
            side: [replace(one, label=class_of.get(one.label, study.classes[0])) for one in users]
            for side, users in people.sides.items()
        }
        ids = {side: [user.id for user in users] for side, users in self.sides.items()}
        self.hosted = [ids["train"]] if study.site_is_client else [[one] for one in ids["train"]]
        self.held_out = ids
        self.may_be_silent = people.may_be_silent

    @cached_property
    def model_arguments(self) -> dict[str, Any]:
        return feature_arguments(self.config) | {"num_classes": len(self.study.classes)}

    @cached_property
    def _whole(self) -> Examples:
        """Everybody's examples, and a made-up user's after those who train."""
        made_up = User("", "", ("made up",), label=self.study.classes[0])
        sides = self.sides | {"train": [*self.sides["train"], made_up]}
        users = [user for own in sides.values() for user in own]
        whole = make_examples(users, self.study.classes, self.config)
        return replace(whole, sizes=tuple(self._people.sizes.get(one.id, 1) for one in users))

    @cached_property
    def _examples(self) -> dict[str, Examples]:
        sizes = {side: len(own) + (side == "train") for side, own in self.sides.items()}
        stops = np.cumsum(list(sizes.values()))
        return {
            side: self._whole.only(list(range(stop - size, stop)))
            for (side, size), stop in zip(sizes.items(), stops, strict=True)
        }

    def _speaking(self, side: str) -> list[int]:
        return [at for at, user in enumerate(self.sides[side]) if user.id not in self._silent]

    def trainees(self) -> Trainees:
        train = self._examples["train"]
        if not self.study.site_is_client:
            return Trainees(train, [user.id not in self._silent for user in self.sides["train"]])
        speaking = self._speaking("train")
        shard = train.grouped([speaking], batch_size=self.config.trainer.batch_size)
        return Trainees(shard, [len(speaking)])

    def confusion_counts(
        self, side: str, model: LightningModule, class_weights: list[float] | None
    ) -> Vector:
        """Count the model's answers for one split's users, or send zeros if they are too few."""
        policy = self.site.policy
        speaking = self._speaking(side) if self.scored(side) else []
        fewest = (policy.fewest_people or 1) if policy.exact_evaluation else 1
        if len(speaking) < fewest:
            return np.zeros(len(self.study.classes) ** 2 + 1)
        examples = self._examples[side].only(speaking)
        logits = logits_of(model, examples.inputs, self.config.trainer).numpy()
        labels = examples.labels.numpy()
        users = Predictions("", tuple(self.study.classes), ())
        users = users.with_columns(truth=labels, row=np.arange(len(labels)))
        predictions = users.with_logits(logits, Decision())
        loss, _ = weighted_loss([predictions], labels, class_weights)
        return posts_counts(predictions, loss)

    def own_task(self, config: Config) -> LocalTask | None:
        rows = {side: self._speaking(side) for side in self.sides}
        if not all(rows.values()):
            return None
        sides = {side: tuple(self.sides[side][at] for at in rows[side]) for side in rows}
        corpus = replace(
            self._people.corpus,
            users=tuple(user for users in sides.values() for user in users),
            classes=tuple(self.study.classes),
            at_risk=tuple(self.study.at_risk),
            silent=(),
        )
        data = Prepared.of_posts(corpus, Split(**sides), selector(self._whole), config)
        return LocalTask(config, data)


def _study_alone(name: str, people: People, config: Config) -> dict[str, Any]:
    """The classes that the site's own labels come to, if they come to any."""
    try:
        task = agreed_classes({name: people.labels}, config.data)
    except InputError:
        return {}
    return {"classes": list(task.classes), "at_risk": list(task.at_risk), "class_of": task.class_of}
