"""Change one person in the run's file, export again, and demand the same bytes but for the weights.

Noise hides a person only in the weights' values. If a class list, a schema, a count or the weights'
shape follows from their answers, the export gives them away whatever its epsilon.

Each changed file goes through a whole run, except for the training steps.
"""

import io
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmental.config.sections import DecisionSettings
from fedmental.config.settings import Config, DataSettings, StoppingSettings, WandbSettings, as_list
from fedmental.data.corpus import Corpus
from fedmental.features.prepared import load
from fedmental.runs.folder import MODEL, FinishedRun, read_run
from fedmental.runs.run import execute
from fedmental.tools.auditing.changes import revealing_respondents, revealing_users
from fedmental.tools.auditing.neighbour_files import PostsCopy, SurveysCopy
from fedmental.tools.auditing.sensitivity import scratch_folder
from fedmental.tools.exports.export import export_files
from fedmental.tools.exports.facts import facts_of

Files = dict[str, bytes]

_FEW_SAMPLES = 8  # A language model is slow to score, and no export holds a score.


def same_bytes(run: FinishedRun, config: Config) -> dict[str, Any]:
    """Return the audit's entries on what an export tells beside its weights.

    `export_differences` lists each change that showed, and in which files. `export_changes` is how
    many changed files a run accepted.
    """
    privacy = run.record.privacy
    is_covered = privacy and not getattr(privacy, "rests_on_partition", False)
    if not is_covered or facts_of(run, config).undeclared:
        return not_compared("its export would claim no guarantee")
    if config.prompts.shots:
        return not_compared("a few-shot model cannot be exported")
    with scratch_folder() as folder:
        records = load(config)
        copy: Any
        if isinstance(records, Corpus):
            copy = PostsCopy(_with_labels(config.data, records), records, folder)
            changes = dict(revealing_users(records, copy, config))
        else:
            copy = SurveysCopy(config.data, records, folder)
            changes = dict(revealing_respondents(records, config))
        original = copy.read(None, config, _export_of)
        changed = copy.accepted(changes, config, _export_of)
    if not changed:
        return not_compared("a run refuses every changed file")
    return differences(original, changed)


def differences(original: Files, changed: dict[str, Files]) -> dict[str, Any]:
    """Return the audit's entries for the files that each change gave."""
    found = []
    for name, own in changed.items():
        if files := sorted(one for one in original | own if original.get(one) != own.get(one)):
            found.append({"change": name, "files": files})
    return {"export_changes": len(changed), "export_differences": found}


def not_compared(reason: str) -> dict[str, Any]:
    """Return the audit's entries where no files were compared, with the reason."""
    return {"export_changes": 0, "export_differences": None, "export_not_attacked": reason}


def _with_labels(data: DataSettings, corpus: Corpus) -> DataSettings:
    """State the labels of a known corpus, or those declared after the run, as an option."""
    found = {user.level for user in corpus.users} | set(as_list(data.exclude_labels))
    return data if data.labels else replace(data, labels=[*sorted(found)], ordered_labels=False)


def _export_of(config: Config) -> Files:
    """Run a config without its steps, and return its export with the weights' header alone."""
    few: dict[str, Any] = dict.fromkeys(("validation_samples", "test_samples"), _FEW_SAMPLES)
    config = replace(
        config,
        data=replace(config.data, **few) if config.features.kind == "prompts" else config.data,
        privacy=replace(config.privacy, noise="seeded"),  # Both runs then draw one schedule.
        trainer=replace(config.trainer, callbacks=[], logger=[]),
        sites=replace(config.sites, model="joint"),
        stopping=StoppingSettings("none"),
        decision=DecisionSettings(),
        wandb=WandbSettings("disabled"),
    )
    out = Path(as_list(config.data.path)[0]).with_name("run")  # It is deleted with the copy.
    with redirect_stderr(io.StringIO()):
        execute(config, out, trains=False)
    run = read_run(out)
    files = export_files(run, config, facts_of(run, config), guarantee=True)
    weights = files[MODEL]
    return files | {MODEL: weights[: 8 + int.from_bytes(weights[:8], "little")]}
