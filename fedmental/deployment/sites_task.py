"""The coordinator's side of a federated posts run: it knows only what sites reply."""

import json
import logging
import os
import secrets
import sys
import time
from collections.abc import Iterable, MutableMapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from flwr.app import Context, Message
from flwr.serverapp import Grid, ServerApp
from lightning import LightningModule

from fedmental.cache import replacing
from fedmental.config.parsing import parse_config
from fedmental.config.settings import Config
from fedmental.deployment.records import REPORTS_LOSS, WITHHOLD_LOSS, site_data_record
from fedmental.errors import InputError, TrainingError
from fedmental.experiment import execute
from fedmental.features.examples import feature_arguments
from fedmental.flower.asking import ask_evaluation, ask_properties, editing_fit_configs
from fedmental.flower.in_process import ServerMain
from fedmental.privacy.caveats import privacy_warnings
from fedmental.runs.folder import write_json
from fedmental.runs.result import cost_record, privacy_record
from fedmental.scoring.confusion import Matrix, confusion_scores
from fedmental.training.components import build_model
from fedmental.training.monitor import Row
from fedmental.training.outcome import Outcome
from fedmental.training.state import get_weights
from fedmental.training.task import RemoteClients, Task
from strategies.messages import SITE, USER_COUNT
from strategies.randomness import Vector

log = logging.getLogger(__name__)

JOB_VARIABLE = "FEDMENTAL_JOB"
RUN_NAME = "name-at-sites"
_NO_ANSWER = "No site answered in time."


class SitesTask(Task):
    """A federated posts run whose people are at sites."""

    def __init__(self, config: Config, names: list[str], grid: Grid, context: Context) -> None:
        self._grid = grid
        self._context = context
        self._names = names
        in_the_clear = config.privacy.epsilon is None and not config.is_masked
        replies = ask_properties(grid, {"class_counts": in_the_clear})
        sites = replies.answers
        if replies.refusals or not sites:
            raise TrainingError([*replies.refusals, _NO_ANSWER][0])
        if sorted(site[SITE] for site in sites) != sorted(names):
            raise TrainingError(f"Only some of {', '.join(names)} answered. Start the others.")
        if len({(site["classes"], site["at_risk"]) for site in sites}) > 1:
            raise InputError("The sites' files have different classes. Check --data.at_risk.")
        self._classes: list[str] = sites[0]["classes"].splitlines()
        self._at_risk: list[str] = sites[0]["at_risk"].splitlines()
        keys = {"train": USER_COUNT, "validation": "validation", "test": "test"}
        self._counts = {side: sum(int(site[key]) for site in sites) for side, key in keys.items()}
        self._warnings = _warnings(sites, config, self._counts)
        for warning in self._warnings:
            log.warning("Warning: %s", warning)
        self._exact = all(site["exact"] for site in sites)
        told = [np.array(site.get("class_counts", "").split(), dtype=int) for site in sites]
        all_told = all(len(own) == len(self._classes) for own in told)
        self.class_counts = [np.sum(told, axis=0)] if all_told else None
        if config.decision.target:
            raise InputError(
                f"--decision.{config.decision.target}: sites send no person's scores, so the "
                "coordinator cannot set a threshold. Leave it out."
            )
        self._all_report_loss = all(site.get(REPORTS_LOSS) for site in sites)
        if not self._exact:
            log.warning(
                "A site charges for evaluation, so only the last model is scored, with noise."
            )
            config = replace(config, stopping=replace(config.stopping, monitor="none"))
        self.config = config
        self.fingerprint = repr(sorted((site[SITE], site[USER_COUNT]) for site in sites))
        self.privacy_warnings = privacy_warnings(config)
        self.model_arguments = feature_arguments(config) | {"num_classes": len(self._classes)}
        self.model = self.build_model()

    @property
    def train(self) -> RemoteClients:
        return RemoteClients(self._counts["train"], self._run_server)

    @property
    def validation(self) -> None:
        return None

    def build_model(self) -> LightningModule:
        return build_model(self.config, self.model_arguments)

    def validate(self) -> Row:
        if not self._exact:
            return {}
        (counts,) = self._evaluate("validation")
        matrix = self._matrix(counts)
        return {"loss": float(counts[-1] / max(matrix.sum(), 1)), **confusion_scores(matrix)}

    def test(self, folder: Path, outcome: Outcome, seconds: float) -> dict[str, Any]:
        validation, test = map(self._matrix, self._evaluate("validation test"))
        # Training labels are not released, so the commonest answer is the validation users'.
        constant = np.zeros_like(test)
        constant[:, validation.sum(axis=1).argmax()] = test.sum(axis=1)
        record = site_data_record(self._names, self.fingerprint, noised=not self._exact)
        record["warnings"] += self._warnings
        return {
            "counts": self._counts,
            "classes": self._classes,
            "at_risk": self._at_risk,
            "test": self._scores(test),
            "constant": self._scores(constant),
            "validation": self._scores(validation),
            "cost": cost_record(outcome, seconds),
            "privacy": privacy_record(self.config, outcome.plan),
            "data": record,
        }

    def _run_server(self, main: ServerMain) -> None:
        with editing_fit_configs(self._grid, self._suit_to_sites):
            main(self._grid, self._context)

    def _suit_to_sites(self, request: MutableMapping[str, Any]) -> None:
        """A simulation's clients are told a folder, which is no business of a site's."""
        folder = request.pop("run", None)
        if folder and request.get("rule"):
            request["run"] = _run_name(Path(folder).with_name(RUN_NAME))
        if not self._all_report_loss:  # Some sites' loss over all sites' people would be too low.
            request[WITHHOLD_LOSS] = True

    def _evaluate(self, sides: str) -> list[Vector]:
        """For each side, the sum of the sites' confusion matrices, flattened, and then the loss."""
        replies = ask_evaluation(self._grid, get_weights(self.model), {"sides": sides})
        if not replies.answers:
            raise TrainingError([*replies.refusals, _NO_ANSWER][0])
        for reason in replies.refusals + ["A site did not answer."] * replies.silent:
            log.warning("%s Its users are not in this evaluation.", reason)
        totals = []
        for side in sides.split():
            counts = [np.frombuffer(answer[side]) for answer in replies.answers]
            size = len(self._classes) ** 2 + 1
            if not all(len(own) == size and np.isfinite(own).all() for own in counts):
                raise TrainingError("A site's counts are malformed.")
            totals.append(np.sum(counts, axis=0))
        return totals

    def _matrix(self, counts: Vector) -> Matrix:
        """Noise can make a count negative."""
        return counts[:-1].clip(min=0).reshape(len(self._classes), -1)

    def _scores(self, matrix: Matrix) -> dict[str, float | None]:
        unknown = dict.fromkeys(("at_risk_recall", "at_risk_precision", "auroc", "auprc"))
        scores: dict[str, float | None] = {**confusion_scores(matrix), **unknown}
        if self._at_risk:
            risky = np.isin(self._classes, self._at_risk)
            caught = matrix[risky][:, risky].sum()
            scores["at_risk_recall"] = float(caught / max(matrix[risky].sum(), 1e-9))
            scores["at_risk_precision"] = float(caught / max(matrix[:, risky].sum(), 1e-9))
        return scores


def _run_name(path: Path) -> str:
    """Random, and stored with the checkpoints: a resumed run keeps it, wherever its folder is."""
    if not path.exists():
        with replacing(path) as file:
            file.write(secrets.token_hex(16).encode())
    return path.read_text()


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
