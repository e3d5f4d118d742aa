"""A site's people for `describe` and `regress`, which use everybody and hold nobody out."""

import hashlib
from typing import Any

from lightning import LightningModule

from fedmental.config.settings import Config
from fedmental.data.surveys.survey import Respondent
from fedmental.tools.deployment.policy import Refused, Site
from fedmental.tools.deployment.protocol import Study, told_facts
from fedmental.tools.deployment.site.data import Holdings, Trainees
from fedmental.tools.deployment.site.surveys import SiteSurvey, answering
from fedmental.tools.statistics.analysis import model_arguments
from fedmental.tools.statistics.variables import Layout, rows_by_person
from strategies.randomness import Vector


def describe_everybody(own: SiteSurvey) -> dict[str, Any]:
    """Return the fields of a site's `Description`, with everybody counted as training."""
    people = len(rows_by_person([own.survey]))
    return {
        "people": people,
        "counts": {"train": people, "validation": 0, "test": 0},
        "held_out": {},
        "survey": own.told_schema,
        "caveats": own.caveats,
        **told_facts(own.facts),
    }


class TableHoldings(Holdings):
    """Everybody at a survey site, each as a client with all their rows."""

    unbounded_sums = 0
    may_be_silent = False

    def __init__(self, site: Site, config: Config, study: Study, own: SiteSurvey) -> None:
        super().__init__(site, config, study)
        schemas = [schema.model_dump() for schema in study.surveys]
        if own.told_schema.model_dump() not in schemas:
            raise Refused("its schema has changed since the run began. Start a new run.")
        if self.is_drawn or study.site_is_client:
            raise Refused("the request is malformed.")
        self.variant = hashlib.sha256(repr(("everybody", schemas)).encode()).hexdigest()
        everybody = rows_by_person([own.survey])
        self.hosted = [list(dict.fromkeys(one.id for _, one in rows)) for rows in everybody]
        self.held_out = {"validation": [], "test": []}
        self._layout = Layout(study.surveys)
        made_up = answering(Respondent("", "", (None,) * len(own.survey.positions)), own.survey)
        people = self._layout.people([*everybody, [(own.survey, made_up)]])
        self._trainees = Trainees(people, [bool(size) for size in people.sizes[:-1]])

    @property
    def model_arguments(self) -> dict[str, Any]:
        """The size of the untrained model that a round carries."""
        return model_arguments(self._layout)

    def trainees(self) -> Trainees:
        """Return everybody, and a made-up person last."""
        return self._trainees

    def confusion_counts(
        self, side: str, model: LightningModule, class_weights: list[float] | None
    ) -> Vector:
        """Refuse, since there is no model to score."""
        raise Refused("the request is malformed.")

    def own_task(self, config: Config) -> None:
        """Return None, since there is no model to compare."""
