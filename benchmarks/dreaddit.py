"""Write Dreaddit as a posts table. It has no user ids, so a post's first passage is one user.

python benchmarks/dreaddit.py dreaddit-train.csv users.csv [stress | rare | domains]

`rare` keeps so few of the stressed that they are one in ten. `domains` labels by the forum's topic.
`--data.site_column forum` makes each forum a site.
"""

import csv
import random
import sys
from pathlib import Path

_FORUMS = {
    "abuse": "domesticviolence survivorsofabuse",
    "anxiety": "anxiety stress",
    "money": "almosthomeless assistance food_pantry homeless",
    "ptsd": "ptsd",
    "social": "relationships",
}
_DOMAIN_OF = {forum: domain for domain, forums in _FORUMS.items() for forum in forums.split()}


def write_users(source: Path, target: Path, task: str = "stress") -> Path:
    """Convert Dreaddit's CSV into a posts table for one task."""
    if task not in ("stress", "rare", "domains"):
        raise ValueError(f"unknown task: {task}")
    users: dict[str, list[str]] = {}
    with source.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            label = _DOMAIN_OF[row["subreddit"]] if task == "domains" else row["label"]
            users.setdefault(row["post_id"], [row["post_id"], row["subreddit"], row["text"], label])
    rows = list(users.values())
    if task == "rare":
        calm = [row for row in rows if row[-1] == "0"]
        stressed = [row for row in rows if row[-1] == "1"]
        rows = calm + random.Random(0).sample(stressed, round(len(calm) / 9))
    with target.open("x", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["user_id", "forum", "text", "label"], *rows])
    return target


if __name__ == "__main__":
    write_users(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
