"""A site's Flower client, for one request."""

from dataclasses import asdict, replace

import numpy as np
from flwr.client import NumPyClient
from flwr.common import Scalar

from fedmental.tools.deployment.policy import Refused, Site, asks_for_everybody
from fedmental.tools.deployment.protocol import (
    BODY,
    CLASS_COUNTS,
    CLASS_WEIGHTS,
    STUDY,
    VERSION,
    WITHHOLD_LOSS,
    Description,
    RunName,
    Study,
)
from fedmental.tools.deployment.site.budget import (
    check_cap,
    evaluation_release,
    once_each,
    record_exact,
    released,
)
from fedmental.tools.deployment.site.data import Holdings, remembered
from fedmental.tools.deployment.site.ledger import EXACT_SCORES, NO_NOISE, read_ledger
from fedmental.tools.deployment.site.posts import SitePosts
from fedmental.tools.deployment.site.requests import (
    checked_class_weights,
    checked_request,
    people_in,
    reply_keys,
    round_charge,
    rows_asked_for,
)
from fedmental.tools.deployment.site.states import forget_withdrawn
from fedmental.tools.deployment.site.sums import site_sum
from fedmental.tools.deployment.site.surveys import SiteSurvey
from fedmental.tools.deployment.site.tables import SiteTable
from strategies import Instructions, Quorum, Randomness, UpdateSum
from strategies.randomness import Purpose, Vector
from strategies.weights import NDArrays


def description_of(site: Site, recipe: str, counts_for: RunName | None) -> Description:
    """Return what a site tells of itself. `counts_for` is a run that asks for class counts."""
    policy = site.policy
    # Only a site that would send its people's updates in the clear tells these.
    tells_counts = counts_for is not None and not policy.is_protected
    told = _read(site, recipe).described(tells_counts)
    if counts_for and told.get("class_counts") is not None:
        record_exact(site, counts_for, NO_NOISE)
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
    """Return the site's data set for a study. With no study, a posts site is the only one."""
    study = Study.read(study_text or "{}")
    key = site.policy, recipe, study_text
    return remembered(site, "holdings", key, lambda: _read(site, recipe).holdings(study))


def _read(site: Site, recipe: str) -> SitePosts | SiteSurvey:
    def read() -> SitePosts | SiteSurvey:
        config = site.config(recipe)
        if config.task == "posts":
            return SitePosts(site, config)
        kind = SiteTable if asks_for_everybody(recipe) else SiteSurvey
        return kind(site, config, site.policy.name)

    return remembered(site, "people", (site.policy, recipe), read)


class SiteClient(NumPyClient):
    """Answers a coordinator's requests with one site's data, within its policy."""

    def __init__(
        self, site: Site, recipe: str, quorum: Quorum | None = None, secure_sum: str = ""
    ) -> None:
        """`secure_sum` tells the secure sum that is under way from any other."""
        self._secure_sum = secure_sum
        self._site = site
        self._recipe = recipe
        self._quorum = quorum
        forget_withdrawn(site)
        site.checked(recipe)

    def holdings(self, config: dict[str, Scalar]) -> Holdings:
        return holdings_at(self._site, self._recipe, str(config.get(STUDY, "")))

    def get_properties(self, config: dict[str, Scalar]) -> dict[str, Scalar]:
        run = RunName.read(config[CLASS_COUNTS]) if config.get(CLASS_COUNTS) else None
        told = description_of(self._site, self._recipe, run)
        return {BODY: told.text()}

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        site = self._site
        holdings = self.holdings(config)
        asked = checked_request(site, Instructions.from_config(config), parameters)
        rows = rows_asked_for(holdings, asked)
        people = people_in(holdings, rows)
        charge = round_charge(holdings, asked, len(rows), self._quorum)
        tells_loss = not (site.policy.is_protected or config.get(WITHHOLD_LOSS))
        logged: dict[str, float] = {}

        def compute() -> Vector:
            own = replace(asked, users=tuple(rows))
            summed = site_sum(holdings, parameters, own, charge != NO_NOISE, self._recipe)
            if tells_loss:  # A private round's sum has none.
                logged.update(summed.logged)
            if asked.scale:
                summed = replace(summed, logged=logged)
                return summed.to_masked_reply(asked, Randomness(None), 0)[0][0]
            return np.append(summed.total, [summed.weight, summed.failed])

        if charge is None:  # It costs nothing more, but the cap may have been lowered since.
            check_cap(site.policy, read_ledger(site), once_each(people, None))
            reply = compute()
        else:
            keys = reply_keys(holdings, self._recipe, asked, parameters, people, charge)
            reply = released(
                site,
                holdings.study.run,
                people,
                charge,
                compute,
                kept_as=() if asked.scale else keys,
                masked_as=self._secure_sum and self._secure_sum + keys[0],
                round_number=asked.round_number,
            )
        if asked.scale:
            return [reply], 1, asked.protection
        weight = int(reply[-2])
        failed = int(reply[-1])
        return UpdateSum(reply[:-2], weight, failed, "see the site's log", logged).to_reply(asked)

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        """Return the confusion counts of each split that is asked for."""
        sides = str(config["sides"]).split()
        if not sides or not {"validation", "test"} >= set(sides):
            raise Refused("only validation and test users are evaluated.")
        holdings = self.holdings(config)
        class_weights = checked_class_weights(holdings, config.get(CLASS_WEIGHTS))
        counts = {side: self._counts(holdings, side, parameters, class_weights) for side in sides}
        return 0.0, 1, {side: own.tobytes() for side, own in counts.items()}

    def _counts(
        self, holdings: Holdings, side: str, weights: NDArrays, class_weights: list[float] | None
    ) -> Vector:
        """Return one split's confusion counts, noised and charged for unless that is waived."""
        site = self._site
        exact = holdings.confusion_counts(side, holdings.model_with(weights), class_weights)
        if site.policy.exact_evaluation:
            record_exact(site, holdings.study.run, EXACT_SCORES)
            return exact
        release = evaluation_release(site.policy)
        counts = exact[: -holdings.unbounded_sums]
        # Replacing a person moves some counts down and others up. What has no bound stays here.
        draws = Randomness(None).gaussian(len(counts), Purpose.USER_NOISE, 0)
        noised = counts + 2**0.5 * release.noise_multiplier * draws
        people = holdings.scored(side)
        charge = asdict(release)
        return released(
            site,
            holdings.study.run,
            people,
            charge,
            lambda: np.append(noised, np.zeros(holdings.unbounded_sums)),
            kept_as=reply_keys(holdings, self._recipe, side, weights, people, charge),
        )
