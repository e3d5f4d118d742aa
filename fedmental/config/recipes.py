"""Shipped configs that have moved on still run their former recipe for whoever asks for it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fedmental.config.files import config_chain, read_options, shipped_configs
from fedmental.config.formats import format_of

_FORMER = {
    "posts/dp": "posts/dp-closed-form",
    "surveys/ft-transformer": "surveys/ft-transformer-800",
}
_NAMES_CLOSED_FORM = re.compile(
    r"--strategy\b\S*\b(estimator|first_share|ridge)\b"
    r"|--(strategy|model)\b\S*\b(ClosedForm|MarkerClassifier)\b"
)


def with_recipe(files: list[Path], overrides: Sequence[str]) -> list[Path]:
    """A config's chain of files, with a former recipe in place of a shipped one if it is wanted."""
    shipped = shipped_configs()
    for name, former in _FORMER.items():
        if shipped[name] not in files:
            continue
        later = files[files.index(shipped[name]) + 1 :]
        is_wanted = name == "posts/dp" and _wants_closed_form(later, overrides)
        if is_wanted or format_of(files, overrides) == "1":
            return config_chain(shipped[former])[1] + later
    return files


def _wants_closed_form(files: Sequence[Path], overrides: Sequence[str]) -> bool:
    """Under local trust, its two rounds are all that the noise allows."""
    words = [word for file in files for word in _as_words(read_options(file), "--")]
    # With no spaces inside an option, also one whose value is JSON.
    text = re.sub(r" (?!--)", "=", " ".join([*words, *overrides]))
    if "CentredLogistic" in text:
        return False
    trusts = re.findall(r"--privacy\b\S*?\btrust\W+(\w+)", text)
    return trusts[-1:] == ["local"] or bool(_NAMES_CLOSED_FORM.search(text))


def _as_words(content: dict[str, Any], prefix: str) -> Iterator[str]:
    for key, value in content.items():
        option = f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _as_words(value, f"{option}.")
        elif option.startswith(("--strategy", "--model", "--privacy")):
            yield f"{option}={value}"
