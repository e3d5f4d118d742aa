"""Read a schema by path or shipped name."""

from pathlib import Path

from fedmental.config.documents import load_document, shipped_documents
from fedmental.records.surveys.schema import Schema


def shipped_schemas() -> dict[str, Path]:
    return shipped_documents("schemas")


def load_schema(name: str) -> Schema:
    remedy = "Correct the schema; `fedmental schema PATH` drafts one"
    return load_document(name, Schema, "schemas", remedy)
