"""The commands. Each parses its options and calls one public function.

A command's docstring is its line in `--help`.
"""

import argparse
import io
import json
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import ArgumentError, ArgumentParser
from pydantic_core import to_json

import fedmental
from fedmental.config.files import check_options, config_chain
from fedmental.config.parsing import add_run_options, dump_config, load_config
from fedmental.config.settings import DataSettings
from fedmental.errors import InputError, TrainingError
from fedmental.printing import print_analysis, print_answer_weights, print_evaluation, print_scores
from fedmental.reports.audit_findings import audit_summary
from fedmental.reports.comparison import find_runs
from fedmental.reports.totals import total_in_words
from fedmental.studies.study_file import load_study

_FLAGS = ("--print_config", "--resume", "--dry-run", "--dry_run", "--json", "--confirm")
_USUAL_OPTIONS = {
    "--data.path": ("PATH", "your posts or survey (default: synthetic data)"),
    "--data.schema": ("FILE", "a survey's schema, which `fedmental schema` drafts"),
    "--data.labels": ("LIST", "every label that posts may have, declared for a private export"),
    "--data.site_column": ("COLUMN", "which institution each row is from"),
    "--privacy.epsilon": ("E", "the privacy budget; smaller protects more, and null adds no noise"),
    "--privacy.trust": ("WHO", "who adds the noise: central, distributed or local"),
    "--privacy.noise": ("KIND", "secure, or seeded for a simulation that protects nobody"),
    "--seed": ("N", "decides who trains and who is tested (default: 0)"),
    "--trainer.device": ("DEVICE", "cpu or cuda"),
}
_ANALYSIS_HELP = "--seed, --data.* and --privacy.* are as for `run`. The figures are unweighted."
_SITE_HELP = "take this site's own model, where the run has one for each"
_THRESHOLD_HELP = "flag those whose at-risk probability is above this"


def dispatch(arguments: list[str]) -> None:
    """Run the command that the first argument names."""
    parser = _Parser(
        "",
        "What it costs to protect mental health data. For research, not diagnosis.",
        epilog="\n".join(f"{name:12}{command.__doc__}" for name, command in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version("fedmental"))
    parser.add_argument("command", choices=COMMANDS)
    check_options(arguments)
    COMMANDS[parser.parse_args(arguments[:1]).command](arguments[1:])


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises InputError instead of exiting."""

    def __init__(self, command: str, description: str | None, **options: Any) -> None:
        super().__init__(f"fedmental {command}".strip(), None, description, **options)
        self.allow_abbrev = False

    def error(self, message: str) -> NoReturn:
        """Raise InputError with argparse's message and a pointer to the help."""
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _demo(arguments: list[str]) -> None:
    """Compare the settings on synthetic users, and write a report."""
    parser = _Parser("demo", _demo.__doc__)
    parser.add_argument("--out", metavar="DIR", help="a new folder (default: under runs/)")
    page = fedmental.demo(parser.parse_args(arguments).out)
    print_scores([run.result for run in find_runs(page.parent)])
    print(f"Report: {page}")


def _examples(arguments: list[str]) -> None:
    """Write the synthetic posts and surveys that the tutorials use."""
    parser = _Parser("examples", _examples.__doc__)
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    folder = fedmental.examples(parser.parse_args(arguments).out)
    print("Wrote these synthetic files:")
    print(
        *sorted(path.relative_to(folder.parent).as_posix() for path in folder.rglob("*.csv")),
        sep="\n",
    )


def _inspect(arguments: list[str]) -> None:
    """Say what was read, what was dropped and why, and whether labels leak."""
    from fedmental.data.inspection import format_summary

    parser = ArgumentParser(
        prog="fedmental inspect", description=_inspect.__doc__, exit_on_error=False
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


def _run(arguments: list[str]) -> None:
    """Train and test one config, and write a run folder."""
    wants_all = "--help-all" in arguments
    wants_help = wants_all or bool({"-h", "--help"}.intersection(arguments))
    epilog = "`fedmental run --help-all` lists every option."
    parser: Any = _Parser("run", _run.__doc__, epilog=epilog)
    if wants_help and not wants_all:
        parser.usage = "%(prog)s CONFIG [OPTION VALUE]..."
        for option, (value, meaning) in _USUAL_OPTIONS.items():
            parser.add_argument(option, metavar=value, help=meaning)
    if wants_all:
        parser = ArgumentParser(
            prog=parser.prog,
            usage="%(prog)s CONFIG [--out DIR] [--resume] [--print_config] [--section.option X]...",
            description=parser.description,
            epilog="--model CLASS and --strategy CLASS choose classes, and --model.ARGUMENT and "
            "--strategy.ARGUMENT set their arguments. List those with "
            "`fedmental run CONFIG --model.help CLASS`.",
        )
        add_run_options(parser)
    parser.add_argument("config", metavar="CONFIG", help="a YAML file, or a name: posts/fedavg")
    parser.add_argument("--out", metavar="DIR", help="a new folder (default: under runs/)")
    parser.add_argument("--resume", action="store_true", help="go on with the run in --out")
    parser.add_argument("--print_config", action="store_true", help="print the config and stop")
    if wants_help:
        parser.print_help()
        return
    options, overrides = parser.parse_known_args(_values_joined(arguments))
    config_chain(options.config)  # A bad file is refused before torch is imported.
    if options.print_config:
        print(dump_config(load_config(options.config, overrides)), end="")
    else:
        result = fedmental.run(options.config, overrides, out=options.out, resume=options.resume)
        print_scores([result])


def _predict(arguments: list[str]) -> None:
    """Score new, unlabelled data with a finished run or an export."""
    from fedmental.runs.predictions import write_rows

    parser = _Parser("predict", _predict.__doc__, epilog="--data.* options are as for `inspect`.")
    parser.add_argument("run", metavar="RUN", help="a finished run's folder, or an export")
    parser.add_argument("path", metavar="PATH", help="a table of posts, or a survey")
    parser.add_argument("--threshold", type=float, metavar="P", help=_THRESHOLD_HELP)
    parser.add_argument("--site", metavar="NAME", help=_SITE_HELP)
    parser.add_argument("--out", metavar="FILE", help="a new CSV file (default: standard output)")
    options, overrides = parser.parse_known_args(_values_joined(arguments))
    rows = fedmental.predict(overrides=overrides, **vars(options))
    if options.out is None:
        write_rows(sys.stdout, rows)


def _evaluate(arguments: list[str]) -> None:
    """Score a finished run or an export on another labelled file."""
    parser = _Parser("evaluate", _evaluate.__doc__, epilog="--data.* options are as for `inspect`.")
    parser.add_argument("run", metavar="RUN", help="a finished run's folder, or an export")
    parser.add_argument("path", metavar="PATH", help="labelled posts, or a survey")
    parser.add_argument("--threshold", type=float, metavar="P", help=_THRESHOLD_HELP)
    parser.add_argument("--site", metavar="NAME", help=_SITE_HELP)
    parser.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="also score each of its groups; may be repeated",
    )
    _evaluated(parser, "evaluate", arguments)


def _recalibrate(arguments: list[str]) -> None:
    """Fit a model's probabilities and threshold on your own labelled people, as a new export."""
    epilog = "--decision.sensitivity or --decision.specificity sets the threshold."
    parser = _Parser("recalibrate", _recalibrate.__doc__, epilog=epilog)
    parser.add_argument("model", metavar="MODEL", help="an export, or a finished run's folder")
    parser.add_argument("path", metavar="PATH", help="labelled posts, or a survey")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    parser.add_argument("--site", metavar="NAME", help=_SITE_HELP)
    _evaluated(parser, "recalibrate", arguments)


def _evaluated(parser: _Parser, function: str, arguments: list[str]) -> None:
    """Call a public function that scores a model, and print its result."""
    parser.add_argument("--json", action="store_true", help="print JSON")
    parsed, overrides = parser.parse_known_args(_values_joined(arguments))
    options = vars(parsed)
    as_json = options.pop("json")
    result = getattr(fedmental, function)(overrides=overrides, **options)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        print_evaluation(result)


def _export(arguments: list[str]) -> None:
    """Write a run's model and its card into a folder that is fit to hand on."""
    parser = _Parser("export", _export.__doc__)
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


def _declare(arguments: list[str]) -> None:
    """Show the labels or answers that leave with a model, and declare them public."""
    from fedmental.declaring import format_declaration

    parser = _Parser("declare", _declare.__doc__, epilog="--data.* options are as for `inspect`.")
    parser.add_argument("target", metavar="TARGET", help="a run, a site's folder or a data file")
    parser.add_argument("--confirm", action="store_true", help="record that the lists are public")
    options, overrides = parser.parse_known_args(_values_joined(arguments))
    print(format_declaration(fedmental.declare(overrides=overrides, **vars(options))))


def _statement(arguments: list[str]) -> None:
    """Say what a config would protect, for an ethics application. It reads no data."""
    parser = _Parser("statement", _statement.__doc__, epilog="Other options are as for `run`.")
    parser.add_argument("config", metavar="CONFIG", help="a YAML file, or a name: posts/dp")
    parser.add_argument("--out", metavar="FILE", help="a new file (default: standard output)")
    options, overrides = parser.parse_known_args(_values_joined(arguments))
    page = fedmental.statement(options.config, overrides, out=options.out)
    if options.out is None:
        print(page, end="")


def _schema(arguments: list[str]) -> None:
    """Print a survey schema to start from, or several that share their items."""
    parser = _Parser("schema", _schema.__doc__)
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


def _describe(arguments: list[str]) -> None:
    """Give each answer's share, each number's mean and what is missing, with intervals."""
    parser = _Parser("describe", _describe.__doc__, epilog=_ANALYSIS_HELP)
    parser.add_argument(
        "--by", metavar="COLUMN", help="also describe each of its groups; or `site`"
    )
    _analysed(parser, "describe", arguments)


def _regress(arguments: list[str]) -> None:
    """Give odds ratios or linear coefficients, with intervals."""
    parser = _Parser("regress", _regress.__doc__, epilog=_ANALYSIS_HELP)
    parser.add_argument(
        "--outcome", metavar="NAME", required=True, help="a yes/no question, a number or a total"
    )
    parser.add_argument(
        "--predictors", metavar="LIST", required=True, help="such as '[age, sleep]'"
    )
    _analysed(parser, "regress", arguments)


def _analysed(parser: _Parser, function: str, arguments: list[str]) -> None:
    """Add the options that `describe` and `regress` share, call one, and print its table."""
    parser.add_argument("path", metavar="PATH", nargs="*", help="a survey, or a folder of them")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    parser.add_argument(
        "--coordinator", metavar="DIR", help="its folder from `deploy`, in place of PATH"
    )
    parser.add_argument("--listen", default="127.0.0.1", help="0.0.0.0 lets other machines in")
    parser.add_argument("--timeout", type=float, default=600, help="seconds to wait for a site")
    joined = sorted(_values_joined(arguments), key=lambda argument: argument.startswith("-"))
    options, overrides = parser.parse_known_args(joined)
    print_analysis(getattr(fedmental, function)(overrides=overrides, **vars(options)))
    print(f"Report: {Path(options.out, 'report.html').absolute()}")


def _report(arguments: list[str]) -> None:
    """Write DIR/report.html, for one run or a folder of runs."""
    parser = _Parser("report", _report.__doc__)
    parser.add_argument("folder", metavar="DIR")
    print(fedmental.report(parser.parse_args(arguments).folder))


def _audit(arguments: list[str]) -> None:
    """Attack a finished run in simulation, and write RUN/audit.json."""
    parser = _Parser("audit", _audit.__doc__, epilog="--data.path says where the data now is.")
    parser.add_argument("run", metavar="RUN", help="a finished run's folder")
    options, overrides = parser.parse_known_args(_values_joined(arguments))
    print(*audit_summary(fedmental.audit(options.run, overrides)), sep="\n")


def _explain(arguments: list[str]) -> None:
    """Find the words or answers behind a run's predictions, and write RUN/explanation.json."""
    parser = _Parser("explain", _explain.__doc__, epilog="--data.path says where the data now is.")
    parser.add_argument("run", metavar="RUN", help="a finished run's folder")
    parser.add_argument("--liwc", metavar="FILE", help="a LIWC .dic (default: Empath's words)")
    parser.add_argument("--users", type=int, help="how many to explain (default: 1000, or 100)")
    options, overrides = parser.parse_known_args(_values_joined(arguments))
    found = fedmental.explain(options.run, overrides, liwc=options.liwc, users=options.users)
    if "outcomes" in found:
        print_answer_weights(found)
        return
    for name, own in found["classes"].items():
        print(f"{name}: {' '.join(word['word'] for word in own['words'])}")
    print(f"Attributions add up to within {found['largest_error']:.2g} logits.", found["notice"])


def _sweep(arguments: list[str]) -> None:
    """Run a study, skipping what has finished, and write its report."""
    parser = _Parser("sweep", _sweep.__doc__, epilog="Options of `run` apply to every run.")
    parser.add_argument("study", metavar="STUDY", help="a YAML file, or studies/privacy-cost")
    parser.add_argument("--out", metavar="DIR", help="new, or this sweep's (default: under runs/)")
    parser.add_argument(
        "--dry-run", "--dry_run", action="store_true", help="only list and check the runs"
    )
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="runs at a time")
    parser.add_argument(
        "--ray-address", "--ray_address", metavar="HOST:PORT", help="a Ray cluster to run them on"
    )
    options, overrides = parser.parse_known_args(_values_joined(arguments))
    load_study(options.study)  # A bad file is refused before torch is imported.
    swept = fedmental.sweep(overrides=overrides, **vars(options))
    if options.dry_run:
        for run in swept["runs"]:
            fold = "" if run.get("fold") is None else f", fold {run['fold']}"
            print(f"{run['label']}, seed {run['seed']}{fold}")
        if refused := [run for run in swept["runs"] if run["error"]]:
            raise InputError(
                f"{len(refused)} of {len(swept['runs'])} runs would be refused. The first, "
                f"{refused[0]['label']}: {refused[0]['error']}"
            )
        return
    if swept["total_spent"]:
        print(total_in_words(swept["total_spent"]))
    print(f"Report: {swept['report']}")
    if failed := sum(bool(run["error"]) for run in swept["runs"]):
        raise TrainingError(f"{failed} of {len(swept['runs'])} runs failed. The report says why.")


def _deploy(arguments: list[str]) -> None:
    """Write certificates, keys and start commands for a coordinator and its sites."""
    parser = _Parser("deploy", _deploy.__doc__)
    parser.add_argument("sites", metavar="SITE", nargs="+", help="each site's name")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    parser.add_argument("--host", default="127.0.0.1", help="where sites reach the coordinator")
    parser.add_argument("--port", type=int, default=9092)
    print(
        *sorted(fedmental.deploy(**vars(parser.parse_args(arguments))).glob("*/start.sh")), sep="\n"
    )


def _coordinate(arguments: list[str]) -> None:
    """Train a federated or split config across sites, holding no data."""
    parser = _Parser("coordinate", _coordinate.__doc__, epilog="Other options are as for `run`.")
    parser.add_argument("folder", metavar="DIR", help="the coordinator's folder from `deploy`")
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("--out", metavar="RUN", help="a new folder")
    parser.add_argument(
        "--dry-run", "--dry_run", action="store_true", help="only ask if the sites would serve it"
    )
    parser.add_argument("--resume", action="store_true", help="go on with the run in --out")
    parser.add_argument("--listen", default="127.0.0.1", help="0.0.0.0 lets other machines in")
    parser.add_argument("--timeout", type=float, default=600, help="seconds to wait for a site")
    options, overrides = parser.parse_known_args(_values_joined(arguments))
    result = fedmental.coordinate(overrides=overrides, **vars(options))
    if not options.dry_run:
        print_scores([result])
        return
    for name, counts in result["sites"].items():
        print(f"{name}: {', '.join(f'{side} {count:,}' for side, count in counts.items())}")
    print("Every site would serve this run. Nothing was charged.")


def _join(arguments: list[str]) -> None:
    """Take part in the coordinator's run with this site's data."""
    parser = _Parser("join", _join.__doc__)
    parser.add_argument("folder", metavar="DIR", help="the site's folder from `deploy`")
    parser.add_argument("--timeout", type=float, default=600, help="seconds to wait for it")
    folder = fedmental.join(**vars(parser.parse_args(arguments)))
    if folder is None:
        return
    for page in folder.glob("*/report.html"):
        results = [run.result for run in find_runs(page.parent)]
        print_scores([one | {"name": one["site_model"]} for one in results])
        print(f"Report: {page}")
    for manifest in sorted(folder.glob("*/export.json")):
        print(f"Export: {manifest.parent}")


def _spent(arguments: list[str]) -> None:
    """Say what a site's people have spent, on which runs, and what is left."""
    from fedmental.deployment.site.budget import format_spent

    parser = _Parser("spent", _spent.__doc__)
    parser.add_argument("folder", metavar="DIR", help="the site's folder from `deploy`")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--recover",
        action="store_true",
        help="replace a lost ledger, by charging everybody the most that anyone has spent",
    )
    options = parser.parse_args(arguments)
    found = fedmental.spent(options.folder, recover=options.recover)
    as_json = to_json(found, indent=2, inf_nan_mode="strings").decode()  # JSON has no infinity.
    print(as_json if options.json else format_spent(found))


COMMANDS: dict[str, Callable[[list[str]], None]] = {
    "demo": _demo,
    "examples": _examples,
    "inspect": _inspect,
    "run": _run,
    "predict": _predict,
    "evaluate": _evaluate,
    "recalibrate": _recalibrate,
    "export": _export,
    "declare": _declare,
    "statement": _statement,
    "schema": _schema,
    "describe": _describe,
    "regress": _regress,
    "sweep": _sweep,
    "report": _report,
    "explain": _explain,
    "audit": _audit,
    "deploy": _deploy,
    "coordinate": _coordinate,
    "join": _join,
    "spent": _spent,
}


def _values_joined(arguments: list[str]) -> list[str]:
    """Rewrite `--seed 1` as `--seed=1`, so that a value before CONFIG is not taken for it."""
    joined: list[str] = []
    for argument in arguments:
        last = joined[-1] if joined else ""
        awaits_value = last.startswith("--") and "=" not in last and last not in _FLAGS
        if awaits_value and not argument.startswith("--"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined
