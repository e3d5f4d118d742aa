"""Write NHANES cycles as one table, with a drafted schema beside it.

python benchmarks/nhanes.py nhanes.csv nhanes-2005-06.csv nhanes-2007-08.csv ...
"""

import csv
import sys
from collections.abc import Sequence
from pathlib import Path

import yaml

import fedmental


def write_cycles(target: Path, cycles: Sequence[Path]) -> Path:
    """Returns the schema's path. An item that a cycle lacks is blank."""
    rows: list[dict[str, str]] = []
    for cycle in cycles:
        with cycle.open(newline="", encoding="utf-8") as file:
            rows += csv.DictReader(file)
    with target.open("x", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    schema = yaml.safe_load(fedmental.schema(target, ["depressed"]))
    schema["questions"].pop("SEQN", None)
    schema |= {"id": "SEQN", "missing": ["Refused", "Don't know"]}
    path = target.with_suffix(".yaml")
    path.write_text(yaml.safe_dump(schema, sort_keys=False), "utf-8")
    return path


if __name__ == "__main__":
    write_cycles(Path(sys.argv[1]), list(map(Path, sys.argv[2:])))
