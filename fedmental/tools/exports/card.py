"""An export's model card. It is written from the config, and tells no score."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fedmental.config.parsing import MODEL_OPTIONS
from fedmental.config.settings import Config
from fedmental.data.surveys.leakage import summed_inputs
from fedmental.data.surveys.schema import Schema
from fedmental.data.surveys.survey import Survey
from fedmental.privacy.caveats import meaning
from fedmental.privacy.public import PublicFacts
from fedmental.tools.exports.layout import Manifest
from fedmental.tools.exports.minimal_config import own_classes
from fedmental.tools.exports.wording import as_text, not_covered, section

NO_GUARANTEE = (
    "This model has no guarantee of privacy. Its weights may give away who was trained on and "
    "what they said, so share it only with those who may see the data."
)
NO_SHARES = "training released nothing that a threshold can be set by"
SCORES_ONLY = (
    f"This model gives scores and no class, since {NO_SHARES}. For classes, run `fedmental "
    "recalibrate` or give a --threshold."
)
_FROM_RELEASES = (
    "Its threshold and calibration follow from the noisy class shares that training released, so "
    "they are approximate. `fedmental recalibrate` fits them on your own people."
)
_SEEDED = "Its run's privacy was simulated: whoever knows the seed can subtract the noise."
_RECALIBRATED = [
    "Its calibration and threshold were fitted again, on a recipient's own people and with no "
    "noise. They are stored with the weights. --threshold sets another threshold.",
    "Nothing protects those people, and they may include people whom it was trained on. So this "
    "export claims no guarantee for anybody.",
]
_NOT_COVERED = "What the guarantee does not cover"
_AS_ITS_RUN = (
    "It answers as its run did. Any threshold and calibration were fitted on validation "
    "people, and are stored with the weights. --threshold sets another threshold."
)
_NO_SCORE = (
    "This card gives no score, since scores are facts about the people tested. Measure it on "
    "your own population before you rely on it."
)
_LEAKS_WITHHELD = (
    "A run also warns of columns that give an outcome away in its data. That is outside the "
    "guarantee, so this card cannot say whether it did. Ask whoever trained the model."
)
_SYNTHETIC = "It learnt from synthetic respondents, drawn by each site from a private model."
_KINDS = {
    "joint": "It is the joint model, which all of the run's training people trained together.",
    "alone": "It is one site's model, trained alone on that site's people.",
    "personal": "It is one site's personal model: the joint one, adapted to that site's people.",
}
_TRUSTED = {
    "central": "The server added the noise, and was trusted with what it saw before that.",
    "distributed": "Each node added a share of the noise, under secure aggregation.",
    "local": "Noise was added to each person's own contribution, before any were combined.",
}


def model_card(
    config: Config,
    manifest: Manifest,
    ledger: dict[str, Any] | None,
    facts: PublicFacts,
    synthetic: bool,
    warnings: Sequence[str] = (),
    is_seeded: bool = False,
) -> str:
    """Write the card as Markdown. Of the data, it says only what `facts` and `warnings` hold."""
    unprotected = [NO_GUARANTEE, *[_SEEDED] * is_seeded]
    parts = [
        "# Model card\n",
        "For research. This is not a medical device, and its answers are not diagnoses.\n",
        section("Model", _model(config, manifest, facts, synthetic)),
        section("Privacy", _guarantee(config, ledger) if ledger else unprotected),
    ]
    if ledger:
        parts.append(section(_NOT_COVERED, not_covered(config)))
    decided = _AS_ITS_RUN
    if manifest.needs_decisions:
        decided = _FROM_RELEASES if manifest.decisions else SCORES_ONLY
    parts.append(section("Answers and performance", [decided, _NO_SCORE]))
    if leaks := _leaks(config, manifest, facts, warnings):
        parts.append(section("Inputs that give an outcome away", leaks))
    parts.append(section("Use", _use(config, manifest, facts.schemas)))
    return "\n".join(parts)


def recalibrated_card(card: str, notes: Sequence[str]) -> str:
    """Rewrite an export's card for a new calibration, without any guarantee that it gave."""
    privacy = section("Privacy", [NO_GUARANTEE, *[_SEEDED] * (_SEEDED in card)])
    card = re.sub(rf"(?ms)^## (Recalibrated|Privacy|{_NOT_COVERED})$.*?(?=^## |\Z)", "", card)
    card = re.sub(rf"(?m)^- .*\n(?=- {re.escape(_NO_SCORE)})", "", card)  # How it decided.
    opening, mark, rest = card.partition("## ")
    notice = section("Recalibrated", [*_RECALIBRATED, *notes])
    return f"{opening}{notice}\n{privacy}\n{mark}{rest}"


def _model(config: Config, manifest: Manifest, facts: PublicFacts, synthetic: bool) -> list[str]:
    points = [
        f"It reads {config.task} as {config.features.kind}, with "
        f"{as_text(config.model.class_path)}. Its setting was {config.setting}.",
        _KINDS[manifest.kind],
        f"It was exported by FedMental {version('fedmental')}.",
    ]
    kind = config.features.kind
    for part, key in MODEL_OPTIONS:
        name = getattr(getattr(config, part), key)
        is_read = (part == "prompts") == (kind == "prompts") and kind not in ("ngrams", "columns")
        if name and is_read and f"{part}.{key}" not in manifest.needs:
            points.append(f"It builds on {as_text(name)}, whose licence applies too.")
    if manifest.classes:
        points.append(f"Classes: {', '.join(map(as_text, manifest.classes))}.")
        points.append(f"At risk: {', '.join(map(as_text, manifest.at_risk)) or 'not stated'}.")
    for schema in facts.schemas:
        outcomes = ", ".join(map(as_text, schema.outcomes))
        points.append(f"Outcomes of {as_text(schema.name)}: {outcomes}.")
    if facts.people is not None:
        counted = f"{facts.people:,} {'rows' if facts.unit == 'row' else 'people'}"
        points.append(f"The run's data had {counted}, over training, validation and test.")
    if synthetic:
        points.append("Its data was synthetic, so it says nothing about real people.")
    return points


def _guarantee(config: Config, ledger: dict[str, Any]) -> list[str]:
    points = [
        "The model is differentially private for the people that it was trained on.",
        *meaning(ledger["epsilon"], ledger["delta"], ledger["unit"], ledger["trust"]),
    ]
    if ledger.get("epsilon_replace") is not None:
        points.append(
            f"For one person's data replaced by any other, epsilon is "
            f"{ledger['epsilon_replace']:.4g}. Compare models by this figure."
        )
    if ledger["trust"] == "distributed" and config.aggregation.colluding_nodes:
        points.append(
            "This epsilon also holds against the server together with any one other node."
        )
    return [
        *points,
        _SYNTHETIC if ledger.get("mechanism") == "synthetic" else _TRUSTED[ledger["trust"]],
        "The noise came from the operating system. `ledger.json` lists every release.",
    ]


def _leaks(
    config: Config, manifest: Manifest, facts: PublicFacts, warnings: Sequence[str]
) -> list[str]:
    topics = [topic for schema in facts.schemas for topic in Survey(schema, "", []).topics]
    found = [one for topic in topics for one in summed_inputs(topic, config.data)]
    found += [one for one in warnings if " gives away " in one]
    if manifest.guarantee and topics:
        return [*map(as_text, found), _LEAKS_WITHHELD]
    return list(map(as_text, found))


def _use(config: Config, manifest: Manifest, schemas: Sequence[Schema]) -> list[str]:
    points = [
        "`fedmental predict FOLDER new.csv` answers for new people.",
        "`fedmental evaluate FOLDER labelled.csv` scores it on labelled people.",
    ]
    for option in manifest.needs:
        points.append(
            f"Give --{as_text(option)} to both. It was a local file or folder, so get a copy from "
            "whoever trained the model."
        )
    for path in own_classes(config):
        points.append(f"Python must be able to import {as_text(path)}, which is not included.")
    if not (manifest.classes or schemas):
        points.append("Give --data.schema to both: the sites kept their schemas.")
    points.append(
        "`config.yaml` names Python classes, which these commands import and run. Read it first "
        "if you do not trust the sender."
    )
    return points
