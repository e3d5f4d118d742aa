"""The commands. Each parses its options and calls one public function.

A command's docstring is its line in `--help`.
"""

import argparse
from collections.abc import Callable
from importlib.metadata import version

from fedmental.cli import data, experiments, models, sites
from fedmental.cli.arguments import Parser
from fedmental.config.files import check_options

COMMANDS: dict[str, Callable[[Parser], None]] = {
    "demo": experiments.demo,
    "examples": data.examples,
    "inspect": data.inspect,
    "run": experiments.run,
    "predict": models.predict,
    "evaluate": models.evaluate,
    "recalibrate": models.recalibrate,
    "export": models.export,
    "declare": data.declare,
    "statement": models.statement,
    "schema": data.schema,
    "describe": data.describe,
    "regress": data.regress,
    "sweep": experiments.sweep,
    "report": experiments.report,
    "explain": experiments.explain,
    "audit": experiments.audit,
    "deploy": sites.deploy,
    "coordinate": sites.coordinate,
    "join": sites.join,
    "spent": sites.spent,
}


def dispatch(arguments: list[str]) -> None:
    """Run the command that the first argument names."""
    purpose = "What it costs to protect mental health data. For research, not diagnosis."
    parser = Parser("", purpose, arguments[:1])
    parser.epilog = "\n".join(f"{name:12}{command.__doc__}" for name, command in COMMANDS.items())
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("--version", action="version", version=version("fedmental"))
    parser.add_argument("command", choices=COMMANDS)
    check_options(arguments)
    name = parser.options()["command"]
    COMMANDS[name](Parser(name, COMMANDS[name].__doc__, arguments[1:]))
