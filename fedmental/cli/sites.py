"""The commands that train across institutions."""

from pydantic_core import to_json

import fedmental
from fedmental.cli.arguments import Parser
from fedmental.cli.printing import print_scores
from fedmental.runs.stored_result import Result
from fedmental.tools.reports.comparison import find_runs


def deploy(parser: Parser) -> None:
    """Write certificates, keys and start commands for a coordinator and its sites."""
    parser.add_argument("sites", metavar="SITE", nargs="+", help="each site's name")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder")
    parser.add_argument("--host", default="127.0.0.1", help="where sites reach the coordinator")
    parser.add_argument("--port", type=int, default=9092)
    print(*sorted(fedmental.deploy(**parser.options()).glob("*/start.sh")), sep="\n")


def coordinate(parser: Parser) -> None:
    """Train a federated or split config across sites, holding no data."""
    parser.epilog = "Other options are as for `run`."
    parser.add_argument("folder", metavar="DIR", help="the coordinator's folder from `deploy`")
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("--out", metavar="RUN", help="a new folder")
    parser.add_argument(
        "--dry-run", "--dry_run", action="store_true", help="only ask if the sites would serve it"
    )
    parser.add_argument("--resume", action="store_true", help="go on with the run in --out")
    parser.add_argument("--listen", default="127.0.0.1", help="0.0.0.0 lets other machines in")
    parser.add_argument("--timeout", type=float, default=600, help="seconds to wait for a site")
    options = parser.with_overrides()
    result = fedmental.coordinate(**options)
    if not options["dry_run"]:
        print_scores([Result.model_validate(result)])
        return
    for name, counts in result["sites"].items():
        print(f"{name}: {', '.join(f'{side} {count:,}' for side, count in counts.items())}")
    print("Every site would serve this run. Nothing was charged.")


def join(parser: Parser) -> None:
    """Take part in the coordinator's run with this site's data."""
    parser.add_argument("folder", metavar="DIR", help="the site's folder from `deploy`")
    parser.add_argument("--timeout", type=float, default=600, help="seconds to wait for it")
    folder = fedmental.join(**parser.options())
    if folder is None:
        return
    for page in folder.glob("*/report.html"):
        results = [run.record for run in find_runs(page.parent)]
        print_scores([one.model_copy(update={"name": one.site_model}) for one in results])
        print(f"Report: {page}")
    for manifest in sorted(folder.glob("*/export.json")):
        print(f"Export: {manifest.parent}")


def spent(parser: Parser) -> None:
    """Say what a site's people have spent, on which runs, and what is left."""
    from fedmental.tools.deployment.site.budget import format_spent

    parser.add_argument("folder", metavar="DIR", help="the site's folder from `deploy`")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--recover",
        action="store_true",
        help="replace a lost ledger, by charging everybody the most that anyone has spent",
    )
    options = parser.options()
    found = fedmental.spent(options["folder"], recover=options["recover"])
    as_json = to_json(found, indent=2, inf_nan_mode="strings").decode()  # JSON has no infinity.
    print(as_json if options["json"] else format_spent(found))
