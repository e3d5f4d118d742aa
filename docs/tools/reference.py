"""Write the reference for commands, options and Python names from the code.

python docs/tools/reference.py
"""

import contextlib
import inspect
import io
import os
import re
from collections.abc import Iterator
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any
from unittest import mock

import yaml

import fedmental
import lightning_modules
import strategies
from fedmental.cli.commands import COMMANDS, dispatch
from fedmental.config.files import shipped_configs
from fedmental.config.parsing import SECTIONS
from fedmental.config.settings import FOR_STORED_MODELS

FOLDER = Path(__file__).parents[1] / "reference"
_GENERATED = "`make docs` writes this page from the code."


def pages() -> dict[str, str]:
    """Return each generated page's text, by its file's name."""
    parts = {"commands.md": _commands(), "options.md": _options(), "python.md": _python()}
    return {name: "\n\n".join(own) + "\n" for name, own in parts.items()}


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        f"{_GENERATED} A command exits with status 2 for bad input, 1 if training fails, and 130 "
        "after Ctrl-C. [Options](options.md) lists the options that start with a section's name, "
        "such as `--data.path`."
    )
    for name in COMMANDS:
        text = io.StringIO()
        with (
            mock.patch.dict(os.environ, COLUMNS="96"),
            contextlib.redirect_stdout(text),
            contextlib.suppress(SystemExit),
        ):
            dispatch([name, "--help"])
        yield f"## {name}"
        # `inspect` goes on to list every --data.* option, which has its own page.
        shown = _without_data_options(text.getvalue()) if name == "inspect" else text.getvalue()
        yield f"```text\n{shown.strip()}\n```"


def _without_data_options(text: str) -> str:
    description = text.split("\n\n")[1]
    return f"usage: fedmental inspect PATH... [--json] [--data.OPTION VALUE]...\n\n{description}"


def _options() -> Iterator[str]:
    yield "# Options"
    yield (
        f"{_GENERATED} Give an option on the command line as `--data.path posts.csv`, in a config "
        'file as `data: {path: posts.csv}`, or in Python as `{"data.path": "posts.csv"}`. A config '
        "may change the defaults below, and `fedmental run CONFIG --print_config` shows what would "
        "run."
    )
    yield (
        "`--seed` decides who trains and who is tested. `--setting` is `centralized`, `federated`, "
        "`split` or `prompted`. `--model` and `--strategy` name [classes](python.md), and "
        "`--model.ARGUMENT` and `--strategy.ARGUMENT` set their arguments."
    )
    for section, settings in SECTIONS.items():
        summary, meanings = _docstring(settings)
        yield f"## {section}"
        yield summary
        rows = (
            f"| `--{section}.{one.name}` | `{_default(one)}` | {meanings[one.name]} |"
            for one in fields(settings)
            if one.name not in FOR_STORED_MODELS
        )
        yield "\n".join(["| Option | Default | Meaning |", "|---|---|---|", *rows])
    yield "## Shipped configs"
    rows = (
        f"| [`{name}`](../../configs/{name}.yaml) | {_about(path)} |"
        for name, path in sorted(shipped_configs().items())
        if name.startswith(("posts/", "surveys/", "paper/"))
    )
    yield "\n".join(["| Name | Notes |", "|---|---|", *rows])


def _about(path: Path) -> str:
    comments = re.match(r"(?:#.*\n)*", path.read_text("utf-8"))
    return " ".join(line[2:] for line in (comments[0] if comments else "").splitlines()[1:])


def _default(field: Any) -> str:
    value = field.default_factory() if field.default is MISSING else field.default
    return yaml.safe_dump([value], default_flow_style=True, width=1000).strip()[1:-1]


def _docstring(thing: Any) -> tuple[str, dict[str, str]]:
    """Split a docstring into its text, and the meaning of each of its `Args`."""
    text, _, listed = inspect.cleandoc(thing.__doc__ or "").partition("\nArgs:\n")
    pairs = re.findall(r"(?ms)^    (\w+): (.*?)(?=^    \w+: |\Z)", listed)
    return text.strip(), {
        name: " ".join(meaning.split()).replace("|", "\\|") for name, meaning in pairs
    }


def _python() -> Iterator[str]:
    yield "# Python names"
    yield f"{_GENERATED} These names are the whole public interface, and later releases keep them."
    for package in (fedmental, lightning_modules, strategies):
        yield f"## {package.__name__}"
        for name in package.__all__:
            thing = getattr(package, name)
            if not callable(thing):
                continue
            text, meanings = _docstring(thing)
            yield f"### {package.__name__}.{name}"
            if signature := _signature(thing):
                yield f"```python\n{name}{signature}\n```"
            yield text
            if meanings:
                yield "\n".join(f"- `{key}`: {meaning}" for key, meaning in meanings.items())


def _signature(thing: Any) -> str:
    """Return the arguments and their plain defaults, which read the same under every Python."""
    if inspect.isclass(thing) and (
        issubclass(thing, Exception) or getattr(thing, "_is_protocol", False)
    ):
        return ""
    signature = inspect.signature(thing)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


if __name__ == "__main__":
    for file, page in pages().items():
        (FOLDER / file).write_text(page, "utf-8")
