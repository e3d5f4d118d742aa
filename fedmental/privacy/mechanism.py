"""The interface of a privacy mechanism. A run, a site and the statement all go through it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from fedmental.config.privacy import DEFAULT_MECHANISM, MECHANISMS
from fedmental.config.sections import Component, require
from fedmental.config.settings import Config
from fedmental.data.partition import seed_key
from fedmental.data.surveys.partition import Randomised, Sides, SurveySplit, take_samples
from fedmental.data.surveys.survey import Survey, Surveys
from fedmental.errors import InputError
from fedmental.privacy.caveats import SCORED_ACROSS_THE_CUT, SEEDED, meaning, partition_caveats
from fedmental.privacy.own_answers import Responses, change_answers, code_of, possible_answers
from fedmental.privacy.planning import Counting, training_seed
from fedmental.privacy.public import LEDGER_KEYS, PublicFacts
from strategies import FedAvg, PrivacyPlan

Record = dict[str, Any]

# Named, as a user's own is: each is a subclass, and synthetic respondents need training.
_CLASSES = {
    "randomised-response": "fedmental.privacy.randomised_response.RandomisedAnswers",
    "synthetic": "fedmental.training.synthetic.SyntheticRespondents",
    "dp-sgd": "fedmental.privacy.noised_updates.NoisedUpdates",
}


class Mechanism:
    """How a run protects the people that it trains on. `--privacy.mechanism` names a subclass.

    A run calls `check`, `privatise`, `plan` and `record`, in that order. A site books `charge` in
    its ledger, and `fedmental statement` prints `describe`.

    As it stands, this class is local differential privacy on a survey: override `perturb`, and each
    respondent changes their own answers with it. To noise training instead, subclass
    `NoisedUpdates`.
    """

    name = ""
    """What `result.json` and a ledger call it. Your own class goes by its class path."""
    noises_updates = False
    """Whether training reads true data, and follows a plan that clips and noises its updates."""
    replaces_answers = True
    """Whether training reads stand-ins for the true answers, to bounded questions only."""
    bounds_each_person = False
    """Whether all of a person's rows share one clip norm."""
    draws_respondents = False
    """Whether the stand-ins are synthetic people."""
    trained_on = "randomised"
    """One word for the answers that training reads."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.epsilon = config.privacy.epsilon or 0.0
        if self.is_users_own:
            self.name = config.privacy.mechanism

    @property
    def is_users_own(self) -> bool:
        """Whether its epsilon rests on code that is not FedMental's."""
        return self.config.privacy.mechanism not in MECHANISMS

    @property
    def unit(self) -> str:
        """Whom the epsilon protects, as far as the config tells: a user, a respondent or a row."""
        return PublicFacts.of_config(self.config).unit

    @property
    def trains_by_person(self) -> bool:
        """Whether each survey respondent, with all their samples, has an update of their own."""
        config = self.config
        is_client = config.features.kind == "answers" or _named_class(config).noises_updates
        is_client = is_client and config.setting == "federated" and not self.sites_train_batches
        return config.task == "surveys" and (self.noises_updates or is_client)

    @property
    def sites_train_batches(self) -> bool:
        """Whether a site makes one update from batches of its people, and not one for each."""
        config = self.config
        if config.setting != "federated" or not config.sites.as_clients or self.noises_updates:
            return False
        return not getattr(config.strategy.resolve(), "needs_people", False)

    @property
    def has_shards(self) -> bool:
        """Whether each client holds a share of a survey's samples, and not one person."""
        return self.config.setting in ("federated", "split") and not self.trains_by_person

    def check(self) -> None:
        """Raise `InputError` if the config's other options would break the guarantee."""
        privacy = self.config.privacy
        self._require_epsilon_for_own_class()
        if privacy.epsilon is None:
            return
        rule = "local when respondents randomise their own answers. Try surveys/dp"
        require(privacy.trust != "distributed", "privacy.trust", privacy.trust, rule)

    def perturb(
        self,
        answers: Mapping[str, str | None],
        choices: Mapping[str, Sequence[str | None]],
        random: np.random.Generator,
    ) -> Mapping[str, str | None]:
        """Return one respondent's changed answers, spending at most `self.epsilon` on them all.

        Both mappings are by column. Each answer is one of its `choices`, where None is a blank, and
        must still be one afterwards. Numbers come in bins. Draw only from `random`.
        """
        raise InputError(f"--privacy.mechanism: {self.name} has no `perturb` method. Add one.")

    def privatise(
        self, surveys: Surveys, respondents: Mapping[str, Sides], stored: Record | None = None
    ) -> SurveySplit:
        """Take the samples of each split, with the training ones as the model may see them.

        `stored` is the `draw` of an earlier start of this run. To draw again would spend epsilon
        again.
        """
        if not self.replaces_answers:
            return self.samples(surveys, respondents)
        draw = dict(stored or {})

        def respond_once(survey: Survey, number: int, names: Mapping[int, str]) -> Responses:
            table, releases = self._respond(survey, number, names)
            # Stored by name, since the rows' own order follows from their true answers.
            drawn = dict(zip(names, table, strict=True))
            rows = sorted(names, key=names.__getitem__)
            kept = draw.setdefault(survey.name, [drawn[row] for row in rows])
            told = dict(zip(rows, kept, strict=True))
            return [told[row] for row in names], releases

        randomised = change_answers(surveys, respondents, self.config, respond_once)
        split = self.samples(surveys, respondents, randomised)
        # Seeded answers can be drawn again, and stored ones would give the true ones away.
        return replace(split, draw=draw) if self.config.privacy.is_secret else split

    def samples(
        self,
        surveys: Surveys,
        respondents: Mapping[str, Sides],
        randomised: Randomised | None = None,
        may_be_empty: bool = False,
    ) -> SurveySplit:
        """Take each split's samples. With `randomised`, those train in place of the true ones."""
        # Synthetic respondents are shared out once they are drawn.
        in_shards = self.has_shards and not self.draws_respondents
        return take_samples(
            surveys,
            respondents,
            self.config,
            randomised,
            may_be_empty=may_be_empty,
            whole_people=self.bounds_each_person,
            in_shards=in_shards,
        )

    def randomise(self, surveys: Surveys, respondents: Mapping[str, Sides]) -> Randomised:
        """The training respondents, after each has changed their own answers."""
        return change_answers(surveys, respondents, self.config, self._respond)

    def plan(
        self, users: int, strategy: FedAvg | None, size: int, counting: Counting
    ) -> PrivacyPlan | None:
        """The sampling, clipping and noise that training follows. None if it needs no noise."""
        return None

    def record(
        self, plan: PrivacyPlan | None, surveys: Surveys | None, split: SurveySplit | None
    ) -> Record | None:
        """The `privacy` part of `result.json`. A coordinator has neither surveys nor a split."""
        record = {
            "epsilon": self.epsilon,
            "epsilon_replace": self.epsilon,
            "delta": 0.0,
            "unit": "respondent",
            "mechanism": self.name,
            "trust": "local",
            "noise": self.config.privacy.noise,
            **self.conditions(surveys),
        }
        releases = split.randomised.releases if split and split.randomised else {}
        if not any(releases.values()):
            return record | {"releases": [{**(self.charge() or {}), "count": 1}]}
        by_source = {name: list(map(asdict, own)) for name, own in releases.items()}
        # Every survey's releases add up to the same epsilon, so any one's stand for all.
        return record | {
            "releases": next(iter(by_source.values())),
            "releases_by_source": by_source,
        }

    def caveats(self, surveys: Surveys | None = None) -> list[str]:
        """Each way in which somebody's rows decide where they, or others, are placed."""
        return partition_caveats(self.config, surveys, self.bounds_each_person)

    def warnings(self, surveys: Surveys | None = None) -> list[str]:
        """Everything that weakens the guarantee, each with its remedy."""
        warnings = self.caveats(surveys) if self.epsilon else []
        if self.draws_respondents and self.config.setting == "split":
            warnings.append(SCORED_ACROSS_THE_CUT)
        return warnings + [SEEDED] * self.config.privacy.is_simulated

    def conditions(self, surveys: Surveys | None = None) -> Record:
        """The part of the `privacy` record that says what the epsilon rests on."""
        return {
            "partition": self.config.data.partition,
            "rests_on_partition": bool(self.caveats(surveys)),
            "warnings": self.warnings(surveys),
        }

    def public_ledger(self, privacy: Mapping[str, Any]) -> Record:
        """The part of a `privacy` record that may leave."""
        return {key: privacy[key] for key in LEDGER_KEYS if key in privacy}

    def charge(self) -> Record | None:
        """What `privatise` costs each training person, as a site's ledger books it."""
        return {"mechanism": self.name, "neighbours": "replace", "epsilon": self.epsilon}

    def describe(self) -> list[str]:
        """The guarantee in plain sentences, for an ethics application."""
        return [
            "Each training respondent changes their own answers at random, once. Free text and "
            "unbounded numbers are not used.",
            *meaning(self.epsilon, 0.0, self.unit, "local"),
        ]

    def _require_epsilon_for_own_class(self) -> None:
        rule = f"given with --privacy.mechanism {self.name}, which does nothing without it"
        require(bool(self.epsilon) or not self.is_users_own, "privacy.epsilon", "not set", rule)

    def _respond(self, survey: Survey, number: int, names: Mapping[int, str]) -> Responses:
        questions = survey.schema.questions
        choices = {
            column: [*possible_answers(question), None]
            for column, question in questions.items()
            if question.is_bounded
        }
        seed = training_seed(self.config)
        table = []
        for row, name in names.items():
            given = dict(zip(questions, survey.respondents[row].answers, strict=False))
            binned = {
                column: own[code_of(given[column], questions[column])]
                for column, own in choices.items()
            }
            changed = self.perturb(binned, choices, np.random.default_rng([seed, seed_key(name)]))
            if wrong := [one for one, own in choices.items() if changed.get(one, ...) not in own]:
                raise InputError(
                    f"--privacy.mechanism: {self.name} gave {wrong[0]} no answer from its "
                    "`choices`. Correct its `perturb`."
                )
            table.append([changed[column] if column in choices else None for column in questions])
        return table, []


class NoPrivacy(Mechanism):
    """A run without an epsilon: training reads the true data, and nothing is noised."""

    replaces_answers = False
    trained_on = "true"

    def record(
        self, plan: PrivacyPlan | None, surveys: Surveys | None, split: SurveySplit | None
    ) -> None:
        return None

    def charge(self) -> None:
        return None

    def describe(self) -> list[str]:
        config = self.config
        points = ["**There is no guarantee.** This config has no epsilon, and so no unit or delta."]
        if config.setting != "prompted":
            points.append("The trained model may give away who was trained on, and what they said.")
        if config.setting in ("federated", "split"):
            points.append(
                "Keeping files at their sites does not stop what is sent from telling them."
            )
        if config.is_masked:
            points.append(
                "Secure aggregation hides each site's part of a sum, and not the sum itself."
            )
        return points


def mechanism_of(config: Config) -> Mechanism:
    """Return how a config protects its training people. Raises InputError if it cannot."""
    kept = vars(config)  # One for each config, since a user's own may keep state between calls.
    if "_mechanism" not in kept:
        named = _named_class(config)(config)
        named.check()
        mechanism = named if named.epsilon else NoPrivacy(config)
        _check_options(config, mechanism)
        kept["_mechanism"] = mechanism
    return kept["_mechanism"]


def _named_class(config: Config) -> type[Mechanism]:
    name = config.privacy.mechanism
    found = Component(_CLASSES.get(name, name)).resolve()
    is_one = isinstance(found, type) and issubclass(found, Mechanism)
    require(is_one, "privacy.mechanism", name, "a subclass of fedmental.Mechanism")
    if config.task == "surveys" or (found.noises_updates and name not in MECHANISMS):
        return found
    # Text has no fixed answers to randomise.
    rule = "left out for posts, or a subclass of fedmental.NoisedUpdates"
    require(name == DEFAULT_MECHANISM, "privacy.mechanism", name, rule)
    return Component(_CLASSES["dp-sgd"]).resolve()


def _check_options(config: Config, mechanism: Mechanism) -> None:
    """Refuse the options that no mechanism of this kind can serve."""
    is_federated, is_noised = config.setting == "federated", mechanism.noises_updates
    can_mask = is_federated and (config.privacy.trust == "distributed" or not is_noised)
    rule = "false unless the run is federated, with no epsilon or distributed trust"
    require(can_mask or not config.aggregation.secure, "aggregation.secure", "true", rule)
    can_adapt = config.sites.model != "personal" or not mechanism.replaces_answers
    rule = "dp-sgd for a personal model, which is adapted on true answers"
    require(can_adapt, "privacy.mechanism", config.privacy.mechanism, rule)
    robust = config.aggregation.robust
    is_open = is_federated and not (is_noised or config.is_masked)
    rule = "none unless the run is federated, and the server sees each update with no noise"
    require(is_open or robust == "none", "aggregation.robust", robust, rule)
