"""The public facts of a finished run: what it recorded, and what was declared afterwards."""

from typing import Any

from fedmental.config.settings import Config
from fedmental.data.surveys.schema import load_schema
from fedmental.privacy.public import PublicFacts
from fedmental.runs.folder import DECLARED, FinishedRun, schema_files


def facts_of(run: FinishedRun, config: Config) -> PublicFacts:
    """Read a run's facts. Those that `fedmental declare` confirmed count as public."""
    record, schemas = run.record, list(map(load_schema, schema_files(run.folder)))
    undeclared = set(getattr(record.privacy, "undeclared", ()))
    if schemas and all(schema.public for schema in schemas):
        undeclared.discard("schemas")
    undeclared -= set((run.extra(DECLARED) or {}).get("facts", ()))
    # A survey's counts are of samples, and would tell how many answers were left blank.
    counted = sum(filter(None, record.counts.values())) if config.task == "posts" else None
    unit: Any = record.privacy.unit if record.privacy else "user"
    people: Any = getattr(record.privacy, "people", counted)
    return PublicFacts(unit, people, record.classes, record.at_risk, schemas, frozenset(undeclared))
