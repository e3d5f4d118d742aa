"""Write Dreaddit as a posts table. It has no user ids, so a post's first passage is one user.

python benchmarks/dreaddit.py dreaddit-train.csv users.csv
"""

import csv
import sys
from pathlib import Path


def write_users(source: Path, target: Path) -> Path:
    users: dict[str, list[str]] = {}
    with source.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            users.setdefault(row["post_id"], [row["post_id"], row["text"], row["label"]])
    with target.open("x", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["user_id", "text", "label"], *users.values()])
    return target


if __name__ == "__main__":
    write_users(*map(Path, sys.argv[1:]))
