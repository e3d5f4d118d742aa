"""The public facts of a finished run: what it recorded, and what was declared afterwards."""

from dataclasses import replace
from typing import Any

from fedmental.config.settings import Config
from fedmental.data.labels import CSSRS_LABELS
from fedmental.data.surveys.schema import Schema, load_schema, shipped_schemas
from fedmental.privacy.public import PublicFacts
from fedmental.runs.folder import DECLARED, FinishedRun, schema_files


def facts_of(run: FinishedRun, config: Config) -> PublicFacts:
    """Read a run's facts. Those that `fedmental declare` confirmed count as public."""
    result = run.result
    schemas = list(map(load_schema, schema_files(run.folder)))
    privacy = result["privacy"] or {}
    # A survey's counts are of samples, and would tell how many answers were left blank.
    counted = sum(result["counts"].values()) if config.task == "posts" else None
    facts = PublicFacts(
        privacy.get("unit", "user"),
        privacy.get("people", counted),
        result.get("classes", []),
        result.get("at_risk", []),
        schemas,
    )
    if "undeclared" in privacy:
        undeclared = set(privacy["undeclared"])
    else:
        facts, undeclared = _from_before_format_3(facts, result, config)
    if schemas and all(schema.public for schema in schemas):
        undeclared.discard("schemas")
    undeclared -= set((run.extra(DECLARED) or {}).get("facts", ()))
    return replace(facts, undeclared=frozenset(undeclared))


def _from_before_format_3(
    facts: PublicFacts, result: dict[str, Any], config: Config
) -> tuple[PublicFacts, set[str]]:
    """Work out what an older run left undeclared. Only known corpora and surveys were public."""
    data = result.get("data", {})
    if data.get("synthetic"):
        return facts, set()
    undeclared = set(PublicFacts.of_config(config).undeclared) - {"schemas"}
    labels = set(result.get("recall_by_label", ()))
    if len(labels) > 2 and labels <= CSSRS_LABELS and config.data.classes != "all":
        undeclared.discard("labels")
    if config.task == "surveys" and not (facts.schemas and all(map(_is_shipped, facts.schemas))):
        undeclared.add("schemas")
    if config.data.path and len(data.get("sources", ())) > 1:
        undeclared.add("same_people")
    if any(
        what.startswith(("users", "respondents", "rows of")) for what in data.get("dropped", ())
    ):
        undeclared.add("people")
    has_rows = config.data.row_per_user or any(not schema.id for schema in facts.schemas)
    return replace(facts, unit="row") if has_rows else facts, undeclared


def _is_shipped(schema: Schema) -> bool:
    """Whether each of a stored schema's questions is word for word a shipped schema's."""

    def questions(one: Schema) -> set[tuple[str, str]]:
        return {
            (name, question.model_dump_json(exclude={"optional"}))
            for name, question in one.questions.items()
        }

    shipped = (load_schema(str(path)) for path in shipped_schemas().values())
    return any(questions(schema) <= questions(one) for one in shipped)
