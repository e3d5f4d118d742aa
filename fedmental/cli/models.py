"""The commands that use a finished model, or hand it on."""

import json
import sys

import fedmental
from fedmental.cli.arguments import Parser, values_joined
from fedmental.cli.printing import print_evaluation

_SITE_HELP = "take this site's own model, where the run has one for each"


def _scoring_parser(command: str, description: str | None, path_help: str) -> Parser:
    parser = Parser(command, description, epilog="--data.* options are as for `inspect`.")
    parser.add_argument("run", metavar="RUN", help="a finished run's folder, or an export")
    parser.add_argument("path", metavar="PATH", help=path_help)
    flags = "flag those whose at-risk probability is above this"
    parser.add_argument("--threshold", type=float, metavar="P", help=flags)
    parser.add_argument("--site", metavar="NAME", help=_SITE_HELP)
    return parser


def predict(arguments: list[str]) -> None:
    """Score new, unlabelled data with a finished run or an export."""
    from fedmental.runs.predictions import write_rows

    parser = _scoring_parser("predict", predict.__doc__, "a table of posts, or a survey")
    parser.add_argument("--out", metavar="FILE", help="a new CSV file (default: standard output)")
    options, overrides = parser.parse_known_args(values_joined(arguments))
    rows = fedmental.predict(overrides=overrides, **vars(options))
    if options.out is None:
        write_rows(sys.stdout, rows)


def evaluate(arguments: list[str]) -> None:
    """Score a finished run or an export on another labelled file."""
    parser = _scoring_parser("evaluate", evaluate.__doc__, "labelled posts, or a survey")
    parser.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="also score each of its groups; may be repeated",
    )
    _evaluated(parser, "evaluate", arguments)


def recalibrate(arguments: list[str]) -> None:
    """Fit a model's probabilities and threshold on your own labelled people, as a new export."""
    epilog = "--decision.sensitivity or --decision.specificity sets the threshold."
    parser = Parser("recalibrate", recalibrate.__doc__, epilog=epilog)
    parser.add_argument("model", metavar="MODEL", help="an export, or a finished run's folder")
    parser.add_argument("path", metavar="PATH", help="labelled posts, or a survey")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    parser.add_argument("--site", metavar="NAME", help=_SITE_HELP)
    _evaluated(parser, "recalibrate", arguments)


def _evaluated(parser: Parser, function: str, arguments: list[str]) -> None:
    """Call a public function that scores a model, and print its result."""
    parser.add_argument("--json", action="store_true", help="print JSON")
    parsed, overrides = parser.parse_known_args(values_joined(arguments))
    options = vars(parsed)
    as_json = options.pop("json")
    result = getattr(fedmental, function)(overrides=overrides, **options)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print_evaluation(result)


def export(arguments: list[str]) -> None:
    """Write a run's model and its card into a folder that is fit to hand on."""
    parser = Parser("export", export.__doc__)
    parser.add_argument("run", metavar="RUN", help="a finished run's folder")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    parser.add_argument("--site", metavar="NAME", help=_SITE_HELP)
    parser.add_argument(
        "--no-guarantee",
        "--no_guarantee",
        action="store_true",
        help="export a run with no epsilon, one that would not hold, or undeclared lists",
    )
    print(fedmental.export(**vars(parser.parse_args(arguments))))


def statement(arguments: list[str]) -> None:
    """Say what a config would protect, for an ethics application. It reads no data."""
    parser = Parser("statement", statement.__doc__, epilog="Other options are as for `run`.")
    parser.add_argument("config", metavar="CONFIG", help="a YAML file, or a name: posts/dp")
    parser.add_argument("--out", metavar="FILE", help="a new file (default: standard output)")
    options, overrides = parser.parse_known_args(values_joined(arguments))
    page = fedmental.statement(options.config, overrides, out=options.out)
    if options.out is None:
        print(page, end="")
