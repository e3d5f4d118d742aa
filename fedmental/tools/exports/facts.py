"""The public facts of a finished run: what it recorded, and what was declared afterwards."""

from dataclasses import replace

from fedmental.config.settings import Config
from fedmental.data.surveys.schema import load_schema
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
    undeclared = set(privacy.get("undeclared", ()))
    if schemas and all(schema.public for schema in schemas):
        undeclared.discard("schemas")
    undeclared -= set((run.extra(DECLARED) or {}).get("facts", ()))
    return replace(facts, undeclared=frozenset(undeclared))
