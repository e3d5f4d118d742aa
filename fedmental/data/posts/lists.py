"""Read a cell that holds a list, also as JSON, Python, NumPy or pandas prints one."""

import ast
import json
import re
import warnings
from contextlib import suppress
from datetime import datetime
from typing import Any

from fedmental.data.corpus import Notes

# Spreadsheets cut a cell at 32,767 characters. C-SSRS has 28 such cells.
_CUT_CELL_LENGTH = 32_700
_STRING = r"""u?'(?:[^'\\]|\\.)*+'|u?"(?:[^"\\]|\\.)*+\""""
_GAP = r"nan|None|<NA>|np\.nan|np\.float64\(nan\)"
_LIST_START = re.compile(rf"""\[\s*(?:u?["']|\]$|np\.str_\(|(?:{_GAP}|null)[\s,])""")
_ITEM = re.compile(
    rf"(?:np\.str_\((?P<held>{_STRING})\)|(?P<text>{_STRING})|{_GAP}|(?P<cut>\.\.\.))"
    r"(?P<after>\s*,\s*|\s+|$)",
    re.DOTALL,
)
# What NumPy and pandas print around a list.
_BEFORE = re.compile(r"(?:(?:array|Index|list)\(|<\w+Array>\s*)(?=\[)")
_AFTER = re.compile(r"\)|,\s*(?:shape|dtype)=.*\)|\s*Length: \d+, dtype: .*", re.DOTALL)
_SERIES_END = re.compile(r"(?:Name: .*, )?(?:Length: \d+, )?dtype: (?:object|str|string)")
_SERIES_LINE = re.compile(r"\S+ {2,}(.*)")
_NOT_A_LITERAL = (ValueError, TypeError, SyntaxError, OverflowError, RecursionError, MemoryError)
_DAMAGED = "the text cell is a damaged list of posts. Export the table again"
_SHORTENED = (
    "the text cell is a list that NumPy or pandas shortened with `...` as it printed it. Save the "
    "posts with `.tolist()`, or give each a row"
)


def unprinted(cell: object, notes: Notes) -> Any:
    """Return the list of texts that a cell holds in print, or else the cell.

    Raises ValueError, with the cause, if the list is damaged or was shortened.
    """
    if isinstance(cell, str):
        text = _unwrapped(cell.strip())
        if _LIST_START.match(text):
            return _parse_list(text.replace("\xa0", " "), notes)
        if "dtype: " in text[-20:]:
            return _series(text) or cell
    return cell


def _unwrapped(text: str) -> str:
    """Remove what NumPy or pandas prints around a list, such as `array(...)`."""
    before = _BEFORE.match(text)
    if before is None:
        return text
    end = text.removesuffix("[python]").removesuffix("[pyarrow]").rfind("]") + 1
    is_list = _AFTER.fullmatch(text[end:]) and _LIST_START.match(text[before.end() : end])
    return text[before.end() : end] if is_list else text


def _series(text: str) -> list[str] | None:
    """Parse a printed pandas Series into posts. Returns None if the text is not one."""
    *lines, last = text.splitlines()
    if not (lines and _SERIES_END.fullmatch(last)):
        return None
    if "Length: " in last or any(line.rstrip().endswith("...") for line in lines):
        raise ValueError(_SHORTENED)
    found = [_SERIES_LINE.fullmatch(line) for line in lines]
    return [one[1].replace("\\n", "\n") for one in found if one] if all(found) else None


def _with_commas(text: str) -> str:
    """Rewrite a printed list as a Python literal.

    NumPy prints no commas, and without them Python would join the posts into one.
    """
    inside = text[1:-1].strip() if text.endswith("]") else ""
    items = []
    position = 0
    while position < len(inside) and (item := _ITEM.match(inside, position)):
        items.append(item)
        position = item.end()
    if not items or position < len(inside) or len({"," in one["after"] for one in items[:-1]}) > 1:
        return text
    if any(item["cut"] for item in items):
        raise ValueError(_SHORTENED)
    return f"[{', '.join(item['held'] or item['text'] or 'None' for item in items)}]"


def _parse_list(text: str, notes: Notes) -> list[object] | str:
    """Parse a printed list, also one that a spreadsheet cut off. Other text is returned as is."""
    if (whole := literal(text)) is not None:
        return whole
    if len(text) < _CUT_CELL_LENGTH:
        return text  # A post may begin with a bracket and a quote.
    for ending in ("]", "']", '"]'):
        if (closed := literal(text.rstrip("\\") + ending)) is not None:
            notes.drop("ends of cells that a spreadsheet had already cut off")
            return closed
    raise ValueError(_DAMAGED)


class _AsConstants(ast.NodeTransformer):
    """Replaces what Python prints as a call or a name, such as `Timestamp('...')`, by a value."""

    def visit_Name(self, node: ast.expr) -> ast.AST:
        return ast.Constant(None)

    visit_Attribute = visit_Name

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not ast.unparse(node.func).endswith(("datetime", "date")):
            return self.visit(node.args[0]) if node.args else ast.Constant(None)
        zone = "".join(ast.unparse(one.value) for one in node.keywords if one.arg == "tzinfo")
        is_read = not zone or "utc" in zone.lower()
        parts = map(ast.literal_eval, node.args)
        return ast.Constant(datetime(*parts).isoformat() if is_read else None)


def nested_literal(text: str) -> list[object]:
    """Parse a printed list of objects or pairs. It is empty if the text is no such thing."""
    if (found := literal(text)) is not None:
        return found
    if len(text) >= _CUT_CELL_LENGTH and not text.endswith(("}]", ")]", "]]")):
        raise ValueError(_DAMAGED)
    with warnings.catch_warnings(action="ignore"), suppress(*_NOT_A_LITERAL):
        value = ast.literal_eval(_AsConstants().visit(ast.parse(text, mode="eval")))
        return value if isinstance(value, list) else []
    return []


def literal(text: str) -> list[object] | None:
    """Parse a JSON or Python list. Returns None if the text is neither."""
    text = _with_commas(text)
    with warnings.catch_warnings(action="ignore"):  # Python warns of each unknown escape.
        for parse in (json.loads, ast.literal_eval):
            try:
                value = parse(text)
            except _NOT_A_LITERAL:
                continue
            if isinstance(value, list):
                return value
    return None
