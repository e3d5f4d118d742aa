"""The coordinator's side of a federated posts run: it knows only what sites reply."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from flwr.app import Context, Message, MessageType
from flwr.common import EvaluateIns, GetPropertiesIns, ndarrays_to_parameters
from flwr.common.constant import MessageTypeLegacy
from flwr.compat.common import recorddict_compat as compat
from flwr.serverapp import Grid, ServerApp

from fedmental.config.parsing import parse_config
from fedmental.config.settings import Config
from fedmental.deployment.records import site_data_record
from fedmental.errors import InputError, TrainingError
from fedmental.experiment import execute
from fedmental.features.examples import featurise
from fedmental.privacy.caveats import privacy_warnings
from fedmental.records.corpus import User
from fedmental.runs.folder import write_json
from fedmental.runs.result import cost_record, privacy_record
from fedmental.training.components import build_model
from fedmental.training.monitor import Row
from fedmental.training.outcome import Outcome
from fedmental.training.state import get_weights
from fedmental.training.task import RemoteClients
from strategies.messages import SITE, USER_COUNT
from strategies.randomness import Vector

log = logging.getLogger(__name__)

JOB_VARIABLE = "FEDMENTAL_JOB"


class SitesTask:
    def __init__(self, config: Config, names: list[str], grid: Grid, context: Context) -> None:
        self._grid = grid
        replies = self._ask(
            compat.getpropertiesins_to_recorddict(GetPropertiesIns({})),
            MessageTypeLegacy.GET_PROPERTIES,
        )
        sites: list[Any] = [
            compat.recorddict_to_getpropertiesres(one).properties for one in replies
        ]
        if sorted(site[SITE] for site in sites) != sorted(names):
            raise TrainingError(f"Only some of {', '.join(names)} answered. Start the others.")
        if len({(site["classes"], site["at_risk"]) for site in sites}) > 1:
            raise InputError("The sites' files have different classes. Check --data.at_risk.")
        self._classes, self._at_risk = (
            sites[0][key].splitlines() for key in ("classes", "at_risk")
        )
        keys = {"train": USER_COUNT, "validation": "validation", "test": "test"}
        self._counts = {side: sum(int(site[key]) for site in sites) for side, key in keys.items()}
        self._warnings = _warnings(sites, config, self._counts)
        for warning in self._warnings:
            log.warning("Warning: %s", warning)
        self._exact = all(site["exact"] for site in sites)
        self.config = config
        if not self._exact:
            log.warning(
                "A site charges for evaluation, so only the last model is scored, with noise."
            )
            self.config = config = replace(
                config, stopping=replace(config.stopping, monitor="none")
            )
        self.fingerprint = repr(sorted((site[SITE], site[USER_COUNT]) for site in sites))
        self._names = names
        self.privacy_warnings = privacy_warnings(config)
        offered = featurise([User("", "", ("",))], config).model_arguments
        self.model_arguments = offered | {"num_classes": len(self._classes)}
        self.model = self.build_model()
        self.train = RemoteClients(self._counts["train"], lambda main: main(grid, context))
        self.validation = None

    def build_model(self) -> Any:
        return build_model(self.config, self.model_arguments)

    def validate(self) -> Row:
        if not self._exact:
            return {}
        (counts,) = self._evaluate("validation")
        scores = self._scores(counts[:-1])
        return {"loss": counts[-1] / max(counts[:-1].sum(), 1)} | {k: scores[k] for k in _WATCHED}

    def test(self, folder: Path, outcome: Outcome, seconds: float) -> dict[str, Any]:
        validation, test = (counts[:-1].clip(min=0) for counts in self._evaluate("validation test"))
        size = len(self._classes)
        # Training labels are not released, so the commonest answer is the validation users'.
        constant = np.zeros((size, size))
        constant[:, validation.reshape(size, size).sum(axis=1).argmax()] = test.reshape(
            size, size
        ).sum(axis=1)
        record = site_data_record(self._names, self.fingerprint, noised=not self._exact)
        record["warnings"] += self._warnings
        return {
            "counts": self._counts,
            "classes": self._classes,
            "at_risk": self._at_risk,
            "test": self._scores(test),
            "constant": self._scores(constant),
            "validation": self._scores(validation),
            "cost": cost_record(outcome, self.model, seconds),
            "privacy": privacy_record(self.config, outcome.plan),
            "data": record,
        }

    def _ask(self, content: Any, kind: str) -> list[Any]:
        messages = [Message(content, node, kind) for node in self._grid.get_node_ids()]
        replies = list(self._grid.send_and_receive(messages))
        reasons = [reply.error.reason for reply in replies if reply.has_error()]
        if len(reasons) == len(replies) or (reasons and kind != MessageType.EVALUATE):
            raise TrainingError(str(reasons[0]) if reasons else "No site answered in time.")
        for reason in [*reasons, *["A site did not answer."] * (len(messages) - len(replies))]:
            log.warning("%s Its users are not in this evaluation.", reason)
        return [reply.content for reply in replies if not reply.has_error()]

    def _evaluate(self, sides: str) -> list[Vector]:
        asked = EvaluateIns(ndarrays_to_parameters(get_weights(self.model)), {"sides": sides})
        replies = self._ask(compat.evaluateins_to_recorddict(asked, True), MessageType.EVALUATE)
        found: Any = [compat.recorddict_to_evaluateres(reply).metrics for reply in replies]
        totals = [
            np.sum([np.frombuffer(one[side]) for one in found], axis=0) for side in sides.split()
        ]
        if any(
            len(one) != len(self._classes) ** 2 + 1 or not np.isfinite(one).all() for one in totals
        ):
            raise TrainingError("A site's counts are malformed.")
        return totals

    def _scores(self, counts: Vector) -> dict[str, Any]:
        matrix = counts.reshape(len(self._classes), -1)
        hits, truths, guesses = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
        risky = np.isin(self._classes, self._at_risk)
        caught, known = matrix[risky][:, risky].sum(), bool(self._at_risk)
        return {
            "macro_f1": float(np.mean(2 * hits / (truths + guesses).clip(min=1e-9))),
            "macro_recall": float(np.mean(hits / truths.clip(min=1e-9))),
            "accuracy": float(hits.sum() / max(matrix.sum(), 1e-9)),
            "at_risk_recall": float(caught / max(truths[risky].sum(), 1e-9)) if known else None,
            "at_risk_precision": float(caught / max(guesses[risky].sum(), 1e-9)) if known else None,
            "auroc": None,
            "auprc": None,
        }


_WATCHED = ("macro_f1", "macro_recall", "accuracy")


def _warnings(sites: list[Any], config: Config, counts: dict[str, int]) -> list[str]:
    """Where the sites' policies make a run differ from its config."""
    warnings = []
    if config.data.train_samples or config.data.test_samples:
        warnings.append("Sites ignore --data.train_samples and --data.test_samples for posts.")
    if names := sorted(site[SITE] for site in sites if site.get("counts_left_out")):
        warnings.append(
            f"At {', '.join(names)}, users whom --data.exclude_labels or "
            "--data.remove_disclosures leaves out are still in the counts, and send zero."
        )
    if names := sorted(site[SITE] for site in sites if site.get("withheld")):
        withheld = (
            f"At {', '.join(names)}, the validation or test users are fewer than the policy's "
            "`fewest_people`, and are not scored."
        )
        if not (counts["validation"] and counts["test"]):
            raise InputError(f"{withheld} None are left. Have a site lower it, or add a site.")
        warnings.append(withheld)
    return warnings


app = ServerApp()


@app.main()
def _main(grid: Grid, context: Context) -> None:
    path = Path(os.environ[JOB_VARIABLE])
    job, send = json.loads(path.read_bytes()), grid.send_and_receive

    def send_in_time(messages: Iterable[Message], timeout: float | None = None) -> Any:
        return send(messages, timeout=job["timeout"])

    # Flower discards this process's streams, so the command relays a file.
    sys.stderr = path.with_name("log").open("a", buffering=1, encoding="utf-8")
    logging.getLogger("fedmental").addHandler(logging.StreamHandler())
    logging.getLogger("fedmental").setLevel(logging.INFO)
    logging.getLogger("fedmental").propagate = False
    ending: dict[str, Any] = {"format": 1}
    try:
        deadline = time.monotonic() + job["timeout"]
        while (online := len(list(grid.get_node_ids()))) < len(job["sites"]):
            if time.monotonic() > deadline:
                raise TrainingError(f"Only {online} of {len(job['sites'])} sites joined in time.")
            time.sleep(1)
        with mock.patch.object(grid, "send_and_receive", send_in_time):
            task = SitesTask(parse_config(job["config"]), job["sites"], grid, context)
            ending["result"] = execute(task.config, job["out"], resume=job["resume"], task=task)
    except Exception as error:  # Flower would only log it, and the command must end.
        known = isinstance(error, InputError | TrainingError | OSError)
        ending |= {
            "error": str(error) if known else repr(error),
            "input": isinstance(error, InputError),
        }
    write_json(path.with_name("ending.json"), ending)
