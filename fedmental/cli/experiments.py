"""The commands that train models, and examine the runs."""

from typing import Any

from jsonargparse import ArgumentParser

import fedmental
from fedmental.cli.arguments import Parser
from fedmental.cli.printing import print_answer_weights, print_scores
from fedmental.config.files import config_chain
from fedmental.config.parsing import add_run_options, dump_config, load_config
from fedmental.config.settings import FOR_STORED_MODELS
from fedmental.errors import InputError, TrainingError
from fedmental.runs.stored_result import Result
from fedmental.tools.reports.audit_findings import audit_summary
from fedmental.tools.reports.comparison import find_runs, run_name
from fedmental.tools.reports.totals import total_in_words
from fedmental.tools.studies.study_file import load_study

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


def demo(parser: Parser) -> None:
    """Compare the settings on synthetic users, and write a report."""
    parser.add_argument("--out", metavar="DIR", help="a new folder (default: under runs/)")
    page = fedmental.demo(**parser.options())
    print_scores([run.record for run in find_runs(page.parent)])
    print(f"Report: {page}")


def run(parser: Parser) -> None:
    """Train and test one config, and write a run folder."""
    wants_all = "--help-all" in parser.arguments
    wants_help = wants_all or bool({"-h", "--help"}.intersection(parser.arguments))
    parser.epilog = "`fedmental run --help-all` lists every option."
    if wants_help and not wants_all:
        parser.usage = "%(prog)s CONFIG [OPTION VALUE]..."
        for option, (value, meaning) in _USUAL_OPTIONS.items():
            parser.add_argument(option, metavar=value, help=meaning)
    if wants_all:
        full: Any = ArgumentParser(
            prog=parser.prog,
            usage="%(prog)s CONFIG [--out DIR] [--resume] [--print_config] [--section.option X]...",
            description=parser.description,
            epilog="--model CLASS and --strategy CLASS choose classes, and --model.ARGUMENT and "
            "--strategy.ARGUMENT set their arguments. List those with "
            "`fedmental run CONFIG --model.help CLASS`.",
        )
        add_run_options(full, FOR_STORED_MODELS)
        parser = full
    parser.add_argument("config", metavar="CONFIG", help="a YAML file, or a name: posts/fedavg")
    parser.add_argument("--out", metavar="DIR", help="a new folder (default: under runs/)")
    parser.add_argument("--resume", action="store_true", help="go on with the run in --out")
    parser.add_argument("--print_config", action="store_true", help="print the config and stop")
    if wants_help:
        parser.print_help()
        return
    options = parser.with_overrides()
    config_chain(options["config"])  # A bad file is refused before torch is imported.
    if options.pop("print_config"):
        from fedmental.privacy.mechanism import mechanism_of  # It refuses what would not run.

        config = load_config(options["config"], options["overrides"])
        print(dump_config(mechanism_of(config).config), end="")
    else:
        print_scores([Result.model_validate(fedmental.run(**options))])


def sweep(parser: Parser) -> None:
    """Run a study, skipping what has finished, and write its report."""
    parser.epilog = "Options of `run` apply to every run."
    parser.add_argument("study", metavar="STUDY", help="a YAML file, or studies/privacy-cost")
    parser.add_argument("--out", metavar="DIR", help="new, or this sweep's (default: under runs/)")
    parser.add_argument(
        "--dry-run", "--dry_run", action="store_true", help="only list and check the runs"
    )
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="runs at a time")
    parser.add_argument(
        "--ray-address", "--ray_address", metavar="HOST:PORT", help="a Ray cluster to run them on"
    )
    options = parser.with_overrides()
    load_study(options["study"])  # A bad file is refused before torch is imported.
    swept = fedmental.sweep(**options)
    if options["dry_run"]:
        print(*map(run_name, swept["runs"]), sep="\n")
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


def report(parser: Parser) -> None:
    """Write DIR/report.html, for one run or a folder of runs."""
    parser.add_argument("folder", metavar="DIR")
    print(fedmental.report(**parser.options()))


def audit(parser: Parser) -> None:
    """Attack a finished run in simulation, and write RUN/audit.json."""
    parser.epilog = "--data.path says where the data now is."
    parser.add_argument("run", metavar="RUN", help="a finished run's folder")
    parser.add_argument("--attack", metavar="CLASS", help="your own attack on a split client")
    print(*audit_summary(fedmental.audit(**parser.with_overrides())), sep="\n")


def explain(parser: Parser) -> None:
    """Find the words or answers behind a run's predictions, and write RUN/explanation.json."""
    parser.epilog = "--data.path says where the data now is."
    parser.add_argument("run", metavar="RUN", help="a finished run's folder")
    parser.add_argument("--liwc", metavar="FILE", help="a LIWC .dic (default: Empath's words)")
    parser.add_argument("--users", type=int, help="how many to explain (default: 1000, or 100)")
    found = fedmental.explain(**parser.with_overrides())
    if "outcomes" in found:
        print_answer_weights(found)
        return
    for name, own in found["classes"].items():
        print(f"{name}: {' '.join(word['word'] for word in own['words'])}")
    print(f"Attributions add up to within {found['largest_error']:.2g} logits.", found["notice"])
