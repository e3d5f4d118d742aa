"""A site's people for `describe` and `regress`, which use everybody and hold nobody out."""

import hashlib
from functools import cached_property
from typing import Any

from fedmental.tools.deployment.policy import Refused
from fedmental.tools.deployment.protocol import Study
from fedmental.tools.deployment.site.data import Holdings, Trainees
from fedmental.tools.deployment.site.surveys import SiteSurvey
from fedmental.tools.statistics.analysis import model_arguments
from fedmental.tools.statistics.variables import Layout, rows_by_person


class SiteTable(SiteSurvey):
    """A site's survey, with everybody counted as training."""

    def described(self, tells_counts: bool) -> dict[str, Any]:
        people = len(rows_by_person([self.survey]))
        counts = {"train": people, "validation": 0, "test": 0}
        return {"people": people, "counts": counts, "held_out": {}, **self.told}

    def holdings(self, study: Study) -> Holdings:
        return TableHoldings(self, study)


class TableHoldings(Holdings):
    """Everybody at a survey site, each as a client with all their rows."""

    def __init__(self, own: SiteSurvey, study: Study) -> None:
        super().__init__(own.site, own.config, study)
        schemas = own.checked_schemas(study)
        if self.is_drawn or study.site_is_client:
            raise Refused("the request is malformed.")
        self.variant = hashlib.sha256(repr(("everybody", schemas)).encode()).hexdigest()
        everybody = rows_by_person([own.survey])
        self.hosted = [list(dict.fromkeys(one.id for _, one in rows)) for rows in everybody]
        self.held_out = {"validation": [], "test": []}
        self._layout = Layout(study.surveys)
        self._people = self._layout.people([*everybody, [(own.survey, own.made_up)]])

    @property
    def model_arguments(self) -> dict[str, Any]:
        return model_arguments(self._layout)

    @cached_property
    def trainees(self) -> Trainees:
        return Trainees(self._people, [bool(size) for size in self._people.sizes[:-1]])
