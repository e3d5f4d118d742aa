"""The commands that use a finished model, or hand it on."""

import json
import sys

import fedmental
from fedmental.cli.arguments import Parser
from fedmental.cli.printing import print_evaluation

_SITE_HELP = "take this site's own model, where the run has one for each"


def _add_scoring_options(parser: Parser, path_help: str) -> None:
    parser.epilog = "--data.* options are as for `inspect`."
    parser.add_argument("run", metavar="RUN", help="a finished run's folder, or an export")
    parser.add_argument("path", metavar="PATH", help=path_help)
    flags = "flag those whose at-risk probability is above this"
    parser.add_argument("--threshold", type=float, metavar="P", help=flags)
    parser.add_argument("--site", metavar="NAME", help=_SITE_HELP)


def predict(parser: Parser) -> None:
    """Score new, unlabelled data with a finished run or an export."""
    from fedmental.runs.predictions import write_rows

    _add_scoring_options(parser, "a table of posts, or a survey")
    parser.add_argument("--out", metavar="FILE", help="a new CSV file (default: standard output)")
    options = parser.with_overrides()
    rows = fedmental.predict(**options)
    if options["out"] is None:
        write_rows(sys.stdout, rows)


def evaluate(parser: Parser) -> None:
    """Score a finished run or an export on another labelled file."""
    _add_scoring_options(parser, "labelled posts, or a survey")
    parser.add_list("--by", metavar="COLUMN", help="also score each of its groups; may be repeated")
    parser.add_argument(
        "--first_posts",
        "--first-posts",
        type=int,
        metavar="K",
        help="read only each user's K earliest posts",
    )
    _evaluated(parser, "evaluate")


def recalibrate(parser: Parser) -> None:
    """Fit a model's probabilities and threshold on your own labelled people, as a new export."""
    parser.epilog = "--decision.sensitivity or --decision.specificity sets the threshold."
    parser.add_argument("model", metavar="MODEL", help="an export, or a finished run's folder")
    parser.add_argument("path", metavar="PATH", help="labelled posts, or a survey")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    parser.add_argument("--site", metavar="NAME", help=_SITE_HELP)
    _evaluated(parser, "recalibrate")


def _evaluated(parser: Parser, function: str) -> None:
    """Call a public function that scores a model, and print its result."""
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.with_overrides()
    as_json = options.pop("json")
    result = getattr(fedmental, function)(**options)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print_evaluation(result)


def export(parser: Parser) -> None:
    """Write a run's model and its card into a folder that is fit to hand on."""
    parser.add_argument("run", metavar="RUN", help="a finished run's folder")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    parser.add_argument("--site", metavar="NAME", help=_SITE_HELP)
    parser.add_argument(
        "--no-guarantee",
        "--no_guarantee",
        action="store_true",
        help="export a run with no epsilon, one that would not hold, or undeclared lists",
    )
    print(fedmental.export(**parser.options()))


def statement(parser: Parser) -> None:
    """Say what a config would protect, for an ethics application. It reads no data."""
    parser.epilog = "Other options are as for `run`."
    parser.add_argument("config", metavar="CONFIG", help="a YAML file, or a name: posts/dp")
    parser.add_argument("--out", metavar="FILE", help="a new file (default: standard output)")
    options = parser.with_overrides()
    page = fedmental.statement(**options)
    if options["out"] is None:
        print(page, end="")
