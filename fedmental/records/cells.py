"""The posts in one cell: a single post, or a list of them."""

import ast
import json
import re
import warnings

from fedmental.records.corpus import Notes
from fedmental.records.table import cell_text

# Spreadsheets cut a cell at 32,767 characters. C-SSRS has 28 such cells.
_CUT_CELL_LENGTH = 32_700
_LIST_START = re.compile(r"""\[\s*(?:u?["']|\]$)""")


def posts_in(cell: object, notes: Notes) -> list[str]:
    """Raises ValueError, with the cause, where the cell cannot be taken as posts."""
    if isinstance(cell, str) and _LIST_START.match(cell.strip()):
        cell = _parse_list(cell.strip().replace("\xa0", " "), notes)
    items = cell if isinstance(cell, list) else [cell]
    if any(isinstance(item, dict | list | bytes) for item in items):
        raise ValueError("the text cell is not text. Give a post, or a flat list of posts")
    posts = [text for item in items if (text := cell_text(item))]
    if isinstance(cell, list):
        notes.drop("empty posts in a list", len(items) - len(posts))
    return posts


def _parse_list(text: str, notes: Notes) -> list[object] | str:
    if (whole := _literal(text)) is not None:
        return whole
    if len(text) < _CUT_CELL_LENGTH:
        return text  # A post may begin with a bracket and a quote.
    for ending in ("]", "']", '"]'):
        if (closed := _literal(text.rstrip("\\") + ending)) is not None:
            notes.drop("ends of cells that a spreadsheet had already cut off")
            return closed
    raise ValueError("the text cell is a damaged list of posts. Export the table again")


def _literal(text: str) -> list[object] | None:
    with warnings.catch_warnings(action="ignore"):  # Python warns of each unknown escape.
        for parse in (json.loads, ast.literal_eval):
            try:
                value = parse(text)
            except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                continue
            if isinstance(value, list):
                return value
    return None
