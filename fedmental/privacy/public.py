"""What may leave a private run beside its noised weights: the ledger, and the public facts.

A fact is public if it was fixed before any answer was read: the ids, the unit, and the labels,
schemas and sites that the user declared. A list that was read from the data is not public, since
one person's answer can add a line to it.

Exports, cards, statements, W&B and a site's messages take what they say from `PublicFacts`.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from fedmental.config.settings import Config, as_list
from fedmental.data.corpus import Corpus
from fedmental.data.sites import site_key
from fedmental.data.surveys.loading import links_by_answers
from fedmental.data.surveys.schema import Schema, load_schema
from fedmental.data.surveys.survey import Survey, Surveys
from fedmental.errors import InputError

Unit = Literal["user", "respondent", "row"]

UNDECLARED = {
    "labels": "Its labels are read from the data, so a label that one person has would show in the "
    "list of classes. Give --data.labels with every label that the file may hold.",
    "schemas": "A schema is not declared public. A drafted one lists the answers that were found, "
    "so it can quote one person. Read it, and add `public: true`.",
    "same_people": "Some ids recur in several files. If each is one person, they spend epsilon "
    "once for each file: train again with --data.same_people true. If they are different people, "
    "give `fedmental declare` --data.same_people false.",
    "sites": "Its noise depends on the number of sites, which is read from the data. Give "
    "--sites.names with every site that the column may hold.",
    "people": "Its number of people leaves out those who were unlabelled or invalid, and so tells "
    "how many there were. Train it again.",
}
"""Why each kind of fact is not public, and how to declare it."""

ROW_IS_THE_UNIT = (
    "The data has no ids, so the epsilon protects one row, and not one person. Somebody with "
    "several rows has less protection."
)

# Each follows from the config and the number of people.
LEDGER_KEYS = (
    "epsilon epsilon_replace target_epsilon delta unit mechanism trust trusted noise clip_norm "
    "honest_nodes scale releases releases_by_source"
).split()


@dataclass(frozen=True)
class PublicFacts:
    """What is said of a run's data. With anything `undeclared`, the run has no guarantee.

    `people` is the number of ids in the files. `undeclared` has keys of `UNDECLARED`.
    """

    unit: Unit
    people: int | None = None
    classes: Sequence[str] = ()
    at_risk: Sequence[str] = ()
    schemas: Sequence[Schema] = ()
    undeclared: frozenset[str] = field(default_factory=frozenset)

    def __post_init__(self) -> None:
        # What a schema drops is a list of the file's other columns, and no model reads them.
        told = [schema.model_copy(update={"drop": []}) for schema in self.schemas]
        object.__setattr__(self, "schemas", told)

    @classmethod
    def of_data(cls, records: Corpus | Surveys, config: Config) -> Self:
        """Collect the facts of the data that a run has read."""
        if isinstance(records, Corpus):
            everybody = (*records.users, *records.silent)
            unit: Unit = "row" if any(user.row for user in everybody) else "user"
            facts = cls(unit, len(everybody), records.classes, records.at_risk)
            lacks = {"labels": not records.labels_declared}
        else:
            surveys = records.surveys
            unit = "row" if any(map(_has_only_rows, surveys)) else "respondent"
            facts = cls(unit, schemas=[survey.schema for survey in surveys])
            lacks = {"schemas": not all(survey.schema.public for survey in surveys)}
        lacks["sites"] = _counts_sites(config)
        if records.synthetic:
            return facts
        return replace(facts, undeclared=frozenset(kind for kind in lacks if lacks[kind]))

    @classmethod
    def of_config(cls, config: Config) -> Self:
        """Collect what a config and its schemas declare, without reading any data.

        A known corpus or survey declares itself when it is read, so the run may lack less.
        """
        data = config.data
        schemas: list[Schema] = []
        with suppress(InputError):
            schemas = list(map(load_schema, as_list(data.schema)))
        has_rows = data.row_per_user or any(not one.id and not one.same_person for one in schemas)
        unit: Unit = "user"
        lacks = {"labels": not data.labels}
        if config.task == "surveys":
            unit = "respondent"
            lacks = {"schemas": not (schemas and all(one.public for one in schemas))}
        lacks["sites"] = _counts_sites(config)
        undeclared = frozenset(kind for kind in lacks if lacks[kind])
        return cls("row" if has_rows else unit, undeclared=undeclared)

    @property
    def warnings(self) -> list[str]:
        """What a private run says about these facts before it spends anything."""
        lacking = [f"No guarantee on export. {reason}" for reason in self.reasons]
        return [*lacking, *([ROW_IS_THE_UNIT] if self.unit == "row" else [])]

    @property
    def reasons(self) -> list[str]:
        """Why each undeclared fact is not public, and how to declare it."""
        return [reason for kind, reason in UNDECLARED.items() if kind in self.undeclared]

    def require_declared(self, what: str) -> None:
        """Raise InputError if `what`, which is meant for others, would carry an undeclared fact."""
        if self.undeclared:
            raise InputError(f"{what} would tell what no epsilon covers. {' '.join(self.reasons)}")

    def recorded_in(self, privacy: Mapping[str, Any]) -> dict[str, Any]:
        """Return a run's privacy record with these facts in it."""
        warnings = list(dict.fromkeys([*privacy.get("warnings", ()), *self.warnings]))
        facts = {"unit": self.unit, "people": self.people, "undeclared": sorted(self.undeclared)}
        return {**privacy, **facts, "warnings": warnings}


def public_scores(result: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scores that may go to W&B, by what gave the answers.

    The usual baselines follow from the training people's exact labels, so a private run's constant
    answer is the validation people's commonest.
    """
    if not result["privacy"]:
        return {key: result[key] for key in ("test", "constant", "source_only") if key in result}
    # A coordinator's constant answer is the validation people's already.
    return {
        "test": result["test"],
        "constant": result.get("validation_constant", result["constant"]),
    }


def check_site_names(records: Corpus | Surveys, config: Config) -> None:
    """Raise InputError if the site column holds a name that `--sites.names` lacks."""
    declared = set(map(site_key, config.sites.names or ()))
    if not declared:
        return
    people: Iterable[Any] = (
        (*records.users, *records.silent)
        if isinstance(records, Corpus)
        else (one for survey in records.surveys for one in survey.respondents)
    )
    if unlisted := sorted({site_key(one.site) for one in people if one.site} - declared):
        raise InputError(
            f"--sites.names: lacks the site {unlisted[0]!r}, which the data has. Add it, or "
            "correct the file."
        )


def _counts_sites(config: Config) -> bool:
    """Whether the ledger depends on how many sites an undeclared column names."""
    is_read = bool(config.data.site_column) and not config.sites.names
    return is_read and config.sites.as_clients and config.privacy.trust == "distributed"


def _has_only_rows(survey: Survey) -> bool:
    schema = survey.schema
    return not schema.id and (not schema.same_person or links_by_answers(survey))
