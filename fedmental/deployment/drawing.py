"""The samples that a survey site trains on as one client, and the draw that may stand behind them.

Randomised or synthetic respondents are drawn, and charged for, once a run. They are stored, so that
a site or a run that starts again goes on with the same ones.
"""

import json
from dataclasses import asdict, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from fedmental.deployment.ledger_file import response_charge
from fedmental.deployment.policy import Refused
from fedmental.deployment.protocol import RunName
from fedmental.deployment.records import synthetic_release
from fedmental.deployment.site_survey import SiteSurvey
from fedmental.deployment.spending import released
from fedmental.deployment.states import state_path
from fedmental.privacy.randomising import randomise
from fedmental.records.surveys.survey import Respondent, Sample
from fedmental.runs.folder import read_json, write_json
from fedmental.training.synthetic.respondents import draw_respondents
from strategies.randomness import Vector

Answers = list[Any]


def draw_charge(own: SiteSurvey, run: RunName) -> Any:
    """None if the run draws nothing, or has drawn."""
    mechanism = own.config.survey_mechanism
    if mechanism not in ("randomised-response", "synthetic") or _stored(own, run) is not None:
        return None
    if mechanism == "synthetic":
        return asdict(synthetic_release(own.config))
    return response_charge(float(own.config.privacy.epsilon or 0))


def training_samples(own: SiteSurvey, run: RunName) -> list[Sample]:
    split = own.split
    if own.config.survey_mechanism:
        rows = (Respondent("", "", tuple(answers)) for answers in _drawn(own, run))
        samples = list(own.survey.samples(rows))
    else:
        samples = [split.train[row] for row in split.shards[0]] if split.shards else split.train
    if not own.has_fixed_size:
        return samples
    # Where answers are blank, samples repeat, so that their number tells nothing.
    return list(islice(cycle(samples), own.counts["train"]))


def _drawn(own: SiteSurvey, run: RunName) -> list[Answers]:
    rows = _stored(own, run)
    if rows is not None:
        return rows
    drawn: list[Answers] = []

    def draw() -> Vector:
        drawn.extend(_draw(own))
        return np.zeros(0)

    released(own.site, run, own.ids("train"), draw_charge(own, run), draw)
    write_json(_path(own, run), {"format": 1, "withdrawn": _withdrawn(own), "answers": drawn})
    return drawn


def _draw(own: SiteSurvey) -> list[Answers]:
    if own.config.survey_mechanism == "synthetic":
        draw = draw_respondents(own.split, own.surveys, own.config)
        return [answers for model in draw.values() for answers in model["answers"]]
    charged = set(own.ids("train"))
    people = {sample.respondent.person for sample in own.places.train}
    rows = [one for one in own.survey.respondents if one.person in people and one.id in charged]
    surveys = replace(own.surveys, surveys=(replace(own.survey, respondents=rows),))
    sides = {own.survey.name: {"train": rows, "validation": [], "test": []}}
    (told,) = randomise(surveys, sides, own.config).respondents.values()
    # In an order that no true answer has had a say in.
    np.random.default_rng().shuffle(told)
    return [list(one.answers) for one in told]


def _stored(own: SiteSurvey, run: RunName) -> list[Answers] | None:
    path = _path(own, run)
    if not path.exists():
        return None
    stored = read_json(path)
    if stored["withdrawn"] != _withdrawn(own):
        raise Refused("its `withdrawn` has changed since it drew respondents. Start a new run.")
    return list(stored["answers"])


def _path(own: SiteSurvey, run: RunName) -> Path:
    config = own.config
    drawn_by = json.dumps([asdict(config.privacy), own.survey.schema.model_dump()])
    return state_path(own.site, run.id + drawn_by).with_suffix(".json")


def _withdrawn(own: SiteSurvey) -> list[str]:
    policy = own.site.policy
    return sorted({*policy.withdrawn, *policy.already_removed})
