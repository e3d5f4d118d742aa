"""The commands that look at data, or describe it."""

import io
import json
import sys
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

import fedmental
from fedmental.cli.arguments import Parser, values_joined
from fedmental.cli.printing import print_analysis
from fedmental.config.settings import DataSettings
from fedmental.errors import InputError

_ANALYSIS_HELP = "--seed, --data.* and --privacy.* are as for `run`. The figures are unweighted."


def examples(arguments: list[str]) -> None:
    """Write the synthetic posts and surveys that the tutorials use."""
    parser = Parser("examples", examples.__doc__)
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    folder = fedmental.examples(parser.parse_args(arguments).out)
    print("Wrote these synthetic files:")
    print(
        *sorted(path.relative_to(folder.parent).as_posix() for path in folder.rglob("*.csv")),
        sep="\n",
    )


def inspect(arguments: list[str]) -> None:
    """Say what was read, what was dropped and why, and whether labels leak."""
    from fedmental.data.inspection import format_summary

    parser = ArgumentParser(
        prog="fedmental inspect", description=inspect.__doc__, exit_on_error=False
    )
    parser.add_argument(
        "path", nargs="+", help="a table, survey or corpus folder; several are merged"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_class_arguments(DataSettings, "data", skip={"path"})
    try:
        options = parser.parse_args(arguments)
    except ArgumentError as error:
        raise InputError(f"{' '.join(str(error).split())}. See `{parser.prog} --help`.") from error
    summary = fedmental.inspect(options.path, **options.data.as_dict())
    print(json.dumps(summary, indent=2) if options.json else format_summary(summary))


def schema(arguments: list[str]) -> None:
    """Print a survey schema to start from, or several that share their items."""
    parser = Parser("schema", schema.__doc__)
    parser.add_argument("path", metavar="PATH", nargs="+", help="a table with a row a respondent")
    column: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMN"}
    parser.add_argument(
        "--outcome", **column, help="a column, 'COLUMN>=10' or a scale; may be repeated"
    )
    parser.add_argument("--drop", **column, help="a column to leave out; may be repeated")
    parser.add_argument("--keep", **column, help="a column to read, though it looks unfit")
    parser.add_argument("--id", dest="id_column", metavar="COLUMN", help="who each row is")
    parser.add_argument("--codebook", metavar="FILE", help="a table of wordings and codes")
    parser.add_argument("--out", metavar="DIR", help="write a schema a file (default: print)")
    parser.add_argument("--data.site_column", dest="site_column", help="kept out of the questions")
    parser.add_argument("--data.sheet", dest="sheet", help="the worksheet")
    parser.add_argument("--data.encoding", dest="encoding", default=DataSettings.encoding)
    options = vars(parser.parse_intermixed_args(arguments))
    text = fedmental.schema(options.pop("path"), options.pop("outcome"), **options)
    if options["out"] is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # A schema is UTF-8, whatever the locale.
        print(text, end="")


def declare(arguments: list[str]) -> None:
    """Show the labels or answers that leave with a model, and declare them public."""
    from fedmental.tools.declaring import format_declaration

    parser = Parser("declare", declare.__doc__, epilog="--data.* options are as for `inspect`.")
    parser.add_argument("target", metavar="TARGET", help="a run, a site's folder or a data file")
    parser.add_argument("--confirm", action="store_true", help="record that the lists are public")
    options, overrides = parser.parse_known_args(values_joined(arguments))
    print(format_declaration(fedmental.declare(overrides=overrides, **vars(options))))


def describe(arguments: list[str]) -> None:
    """Give each answer's share, each number's mean and what is missing, with intervals."""
    parser = Parser("describe", describe.__doc__, epilog=_ANALYSIS_HELP)
    parser.add_argument(
        "--by", metavar="COLUMN", help="also describe each of its groups; or `site`"
    )
    _analysed(parser, "describe", arguments)


def regress(arguments: list[str]) -> None:
    """Give odds ratios or linear coefficients, with intervals."""
    parser = Parser("regress", regress.__doc__, epilog=_ANALYSIS_HELP)
    parser.add_argument(
        "--outcome", metavar="NAME", required=True, help="a yes/no question, a number or a total"
    )
    parser.add_argument(
        "--predictors", metavar="LIST", required=True, help="such as '[age, sleep]'"
    )
    _analysed(parser, "regress", arguments)


def _analysed(parser: Parser, function: str, arguments: list[str]) -> None:
    """Add the options that `describe` and `regress` share, call one, and print its table."""
    parser.add_argument("path", metavar="PATH", nargs="*", help="a survey, or a folder of them")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    parser.add_argument(
        "--coordinator", metavar="DIR", help="its folder from `deploy`, in place of PATH"
    )
    parser.add_argument("--listen", default="127.0.0.1", help="0.0.0.0 lets other machines in")
    parser.add_argument("--timeout", type=float, default=600, help="seconds to wait for a site")
    joined = sorted(values_joined(arguments), key=lambda argument: argument.startswith("-"))
    options, overrides = parser.parse_known_args(joined)
    print_analysis(getattr(fedmental, function)(overrides=overrides, **vars(options)))
    print(f"Report: {Path(options.out, 'report.html').absolute()}")
