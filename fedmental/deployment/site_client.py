"""A site's Flower client, for one request."""

from dataclasses import asdict, replace

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from fedmental.deployment.cap import check_cap, once_each
from fedmental.deployment.holdings import Holdings
from fedmental.deployment.ledger_file import LEDGER, NO_NOISE, read_ledger
from fedmental.deployment.own_people import description_of, holdings_at
from fedmental.deployment.policy import Refused, Site
from fedmental.deployment.protocol import BODY, STUDY, WITHHOLD_LOSS
from fedmental.deployment.requests import people_in, reply_key, round_charge, rows_asked_for
from fedmental.deployment.rules import checked_request
from fedmental.deployment.site_sums import site_sum
from fedmental.deployment.spending import evaluation_release, released
from fedmental.deployment.states import forget_withdrawn
from strategies import Instructions, Quorum, Randomness, UpdateSum
from strategies.randomness import Purpose, Vector


class SiteClient(NumPyClient):
    def __init__(self, site: Site, recipe: str, quorum: Quorum | None = None) -> None:
        self._site = site
        self._recipe = recipe
        self._quorum = quorum
        forget_withdrawn(site)
        site.checked(recipe)

    def holdings(self, config: dict[str, Scalar]) -> Holdings:
        return holdings_at(self._site, self._recipe, str(config.get(STUDY, "")))

    def get_properties(self, config: dict[str, Scalar]) -> dict[str, Scalar]:
        told = description_of(self._site, self._recipe, bool(config.get("class_counts")))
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
            check_cap(site.policy, read_ledger(site.folder / LEDGER), once_each(people, None))
            reply = compute()
        else:
            reply = released(
                site,
                holdings.study.run,
                people,
                charge,
                compute,
                kept_as=None
                if asked.scale
                else reply_key(holdings, self._recipe, asked, parameters, people, charge),
                round_number=asked.round_number,
            )
        if asked.scale:
            return [reply], 1, {}
        weight = int(reply[-2])
        failed = int(reply[-1])
        return UpdateSum(reply[:-2], weight, failed, "see the site's log", logged).to_reply()

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        """The tally of each side that is asked for."""
        sides = str(config["sides"]).split()
        if not sides or not {"validation", "test"} >= set(sides):
            raise Refused("only validation and test users are evaluated.")
        holdings = self.holdings(config)
        return 0.0, 1, {side: self._tally(holdings, side, parameters).tobytes() for side in sides}

    def _tally(self, holdings: Holdings, side: str, weights: NDArrays) -> Vector:
        site = self._site
        tally = holdings.tally(side, holdings.model_with(weights))
        if site.policy.exact_evaluation:
            return tally
        release = evaluation_release(site.policy)
        counts = tally[: -holdings.unbounded_sums]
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
            kept_as=reply_key(holdings, self._recipe, side, weights, people, charge),
        )
