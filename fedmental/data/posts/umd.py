"""Read the UMD Reddit Suicidality Dataset, version 2 (Shing et al. 2018; Zirikly et al. 2019)."""

from pathlib import Path

from fedmental.config.inputs import UNREAD
from fedmental.config.settings import DataSettings
from fedmental.data.columns import LABEL, TEXT, TIME, USER, find_column, optional_column
from fedmental.data.corpus import Notes, Post, Source
from fedmental.data.headers import cell_text
from fedmental.data.labels import LabelBook
from fedmental.data.posts.leakage import joined_parts
from fedmental.data.posts.times import read_time
from fedmental.data.table import open_table
from fedmental.errors import InputError

_POSTS_BESIDE = {
    "crowd_train.csv": "shared_task_posts.csv",
    "crowd_test.csv": "shared_task_posts_test.csv",
    "expert.csv": "expert_posts.csv",
}
_LEVELS = {"a", "b", "c", "d"}
_TEXT_COLUMNS = ["post_title", "post_body"]


def is_umd(folder: Path) -> bool:
    """Whether the folder holds any of UMD's label files."""
    return bool(_label_files(folder))


def read_umd(folder: Path, settings: DataSettings, notes: Notes) -> Source:
    """Read the labelled users' posts, each as its title and body.

    Levels c and d (moderate and severe) are at risk, as in the FedMental paper, section 3.1.2.
    """
    book = LabelBook()
    for path in _label_files(folder):
        _read_labels(path, book, notes)

    levels, _ = book.settled(settings, notes)
    posts: dict[str, dict[str, Post]] = {user: {} for user in levels}
    unlabelled = set()
    for labels_path in _label_files(folder):
        path = labels_path.with_name(_POSTS_BESIDE[labels_path.name])
        with open_table(path, ["post_id", "user_id", *_TEXT_COLUMNS], notes) as table:
            user_at = find_column(path, table.header, USER, "user_id")
            post_at, *text_at = (
                find_column(path, table.header, TEXT, name) for name in ["post_id", *_TEXT_COLUMNS]
            )
            time_at = None
            if settings.time_column != UNREAD:
                time_at = optional_column(path, table.header, TIME, "timestamp")
            for _, cells in table.rows:
                user, post = cell_text(cells[user_at]), cell_text(cells[post_at])
                parts = [cell_text(cells[at]) for at in text_at]
                if user not in posts:
                    unlabelled.add(user)
                elif post in posts[user]:
                    notes.drop("second copies of a post")
                elif text := joined_parts(parts, settings.keep_placeholders).strip():
                    time = (
                        () if time_at is None else read_time([cells[time_at]], settings.day_first)
                    )
                    posts[user][post] = Post(text, *time)
                else:
                    notes.drop("rows with no text")
    notes.drop("users with no label", len(unlabelled))
    histories = {user: list(by_id.values()) for user, by_id in posts.items()}
    return Source("UMD", histories, levels, frozenset({"c", "d"}), known_labels=frozenset(_LEVELS))


def _label_files(folder: Path) -> list[Path]:
    return [path for name in _POSTS_BESIDE for path in sorted(folder.rglob(name))]


def _read_labels(path: Path, book: LabelBook, notes: Notes) -> None:
    with open_table(path, ["user_id", "label", "raw_label"], notes) as table:
        user_at = find_column(path, table.header, USER, "user_id")
        name = "raw_label" if "raw_label" in map(str.casefold, table.header) else "label"
        label_at = find_column(path, table.header, LABEL, name)
        for number, cells in table.rows:
            level, place = cell_text(cells[label_at]).casefold(), f"{path}, line {number}"
            if level in _LEVELS:
                book.note(cell_text(cells[user_at]), level, place)
            elif level not in {"", "none", "nan", "na"}:
                raise InputError(f"{place}: the label is not a, b, c, d or empty. Correct it.")
