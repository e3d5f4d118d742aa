"""The commands that look at data, or describe it."""

import io
import json
import sys
from pathlib import Path

from jsonargparse import ArgumentError, ArgumentParser

import fedmental
from fedmental.cli.arguments import Parser
from fedmental.cli.printing import print_analysis
from fedmental.config.settings import FOR_STORED_MODELS, DataSettings
from fedmental.data.files import as_paths


def examples(parser: Parser) -> None:
    """Write the synthetic posts and surveys that the tutorials use."""
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    folder = fedmental.examples(**parser.options())
    files = sorted(path.relative_to(folder.parent).as_posix() for path in folder.rglob("*.csv"))
    print("Wrote these synthetic files:", *files, sep="\n")


def inspect(parser: Parser) -> None:
    """Say what was read, what was dropped and why, and whether labels leak."""
    from fedmental.config.parsing import with_names_quoted
    from fedmental.data.inspection import format_summary

    typed = ArgumentParser(prog=parser.prog, description=parser.description, exit_on_error=False)
    typed.add_argument(
        "path", nargs="+", help="a table, survey or corpus folder; several are merged"
    )
    typed.add_argument("--json", action="store_true", help="print JSON")
    typed.add_class_arguments(DataSettings, "data", skip={"path", *FOR_STORED_MODELS})
    parser.check_repeats()
    try:
        options = typed.parse_args(with_names_quoted(parser.arguments))
    except ArgumentError as error:
        parser.error(" ".join(str(error).split()))
    summary = fedmental.inspect(options.path, **options.data.as_dict())
    print(json.dumps(summary, indent=2) if options.json else format_summary(summary))


def schema(parser: Parser) -> None:
    """Print a survey schema to start from, or several that share their items."""
    parser.add_argument("path", metavar="PATH", nargs="+", help="a table with a row a respondent")
    for option, meaning in (
        ("--outcome", "a column, 'COLUMN>=10' or a scale"),
        ("--drop", "a column to leave out"),
        ("--keep", "a column to read, though it looks unfit"),
    ):
        parser.add_list(option, metavar="COLUMN", help=f"{meaning}; may be repeated")
    parser.add_argument("--id", dest="id_column", metavar="COLUMN", help="who each row is")
    parser.add_argument("--codebook", metavar="FILE", help="a table of wordings and codes")
    parser.add_argument("--out", metavar="DIR", help="write a schema a file (default: print)")
    parser.add_argument("--data.site_column", dest="site_column", help="kept out of the questions")
    parser.add_list(
        "--data.at_risk",
        dest="at_risk",
        metavar="ANSWER",
        help="the answer at risk, if its words do not say; may be repeated",
    )
    parser.add_argument("--data.sheet", dest="sheet", help="the worksheet")
    parser.add_argument("--data.encoding", dest="encoding", default=DataSettings.encoding)
    parser.check_repeats()
    options = vars(parser.parse_intermixed_args(parser.arguments))
    options["at_risk"] = as_paths(options["at_risk"]) or None
    text = fedmental.schema(options.pop("path"), options.pop("outcome"), **options)
    if options["out"] is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # A schema is UTF-8, whatever the locale.
        print(text, end="")


def declare(parser: Parser) -> None:
    """Show the labels or answers that leave with a model, and declare them public."""
    from fedmental.tools.declaring import format_declaration

    parser.epilog = "--data.* options are as for `inspect`."
    parser.add_argument("target", metavar="TARGET", help="a run, a site's folder or a data file")
    parser.add_argument("--confirm", action="store_true", help="record that the lists are public")
    print(format_declaration(fedmental.declare(**parser.with_overrides())))


def describe(parser: Parser) -> None:
    """Give each answer's share, each number's mean and what is missing, with intervals."""
    parser.add_argument(
        "--by", metavar="COLUMN", help="also describe each of its groups; or `site`"
    )
    _analysed(parser, "describe")


def regress(parser: Parser) -> None:
    """Give odds ratios or linear coefficients, with intervals."""
    parser.add_argument(
        "--outcome", metavar="NAME", required=True, help="a yes/no question, a number or a total"
    )
    parser.add_list(
        "--predictors",
        metavar="LIST",
        required=True,
        help="such as '[age, site=north]', where north is the reference answer; may be repeated",
    )
    _analysed(parser, "regress")


def _analysed(parser: Parser, function: str) -> None:
    """Add the options that `describe` and `regress` share, call one, and print its table."""
    parser.epilog = "--seed, --data.* and --privacy.* are as for `run`. The figures are unweighted."
    parser.add_argument("path", metavar="PATH", nargs="*", help="a survey, or a folder of them")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    parser.add_argument(
        "--coordinator", metavar="DIR", help="its folder from `deploy`, in place of PATH"
    )
    parser.add_argument("--listen", default="127.0.0.1", help="0.0.0.0 lets other machines in")
    parser.add_argument("--timeout", type=float, default=600, help="seconds to wait for a site")
    options = parser.with_overrides(paths_first=True)
    if "predictors" in options:
        options["predictors"] = as_paths(options["predictors"])
    print_analysis(getattr(fedmental, function)(**options))
    print(f"Report: {Path(options['out'], 'report.html').absolute()}")
