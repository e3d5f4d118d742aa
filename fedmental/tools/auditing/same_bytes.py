"""Change one person in the run's file, export again, and demand the same bytes but for the weights.

Noise hides a person only in the weights' values. If a class list, a schema, a count or the weights'
shape follows from their answers, the export gives them away whatever its epsilon.

Each changed file goes through a whole run, except for the training steps.
"""

import io
import random
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedmental.config.sections import DecisionSettings
from fedmental.config.settings import Config, DataSettings, StoppingSettings, WandbSettings, as_list
from fedmental.data.corpus import Corpus
from fedmental.data.posts.partition import split_users
from fedmental.data.surveys.loading import has_id
from fedmental.data.surveys.partition import split_respondents
from fedmental.data.surveys.survey import Surveys
from fedmental.errors import InputError
from fedmental.features.prepared import load
from fedmental.runs.folder import MODEL, FinishedRun, read_run
from fedmental.runs.run import execute
from fedmental.tools.auditing.neighbour_files import (
    PostsChange,
    PostsCopy,
    SurveyChange,
    SurveysCopy,
)
from fedmental.tools.auditing.sensitivity import scratch_folder
from fedmental.tools.exports.export import export_files
from fedmental.tools.exports.facts import facts_of

_OWN_WORDS = "words that nobody else wrote"
_FEW_SAMPLES = 8  # A language model is slow to score, and no export holds a score.


def same_bytes(run: FinishedRun, config: Config) -> dict[str, Any]:
    """Return the audit's entries on what an export tells beside its weights.

    `export_differences` lists each change that showed, and in which files. `export_changes` is how
    many changed files a run accepted.
    """
    privacy = run.result["privacy"]
    if not privacy or privacy.get("rests_on_partition") or facts_of(run, config).undeclared:
        return _not_attacked("its export would claim no guarantee")
    if config.prompts.shots:
        return _not_attacked("a few-shot model cannot be exported")
    with scratch_folder() as folder:
        records = load(config)
        copy: Any
        if isinstance(records, Corpus):
            copy = PostsCopy(_with_labels(config.data, records), records, folder)
            changes: dict[str, Any] = dict(_posts_changes(records, copy, config))
        else:
            copy = SurveysCopy(config.data, records, folder)
            changes = dict(revealing_changes(records, config))

        def exported(change: Any) -> dict[str, bytes]:
            with copy.written(change) as data, tempfile.TemporaryDirectory(dir=folder) as out:
                return _export_of(replace(config, data=data), Path(out, "run"))

        original, differences, accepted = exported(None), [], 0
        for name, change in changes.items():
            try:
                changed = exported(change)
            except InputError:  # A run that is refused releases nothing.
                continue
            accepted += 1
            files = sorted(
                one for one in original | changed if original.get(one) != changed.get(one)
            )
            if files:
                differences.append({"change": name, "files": files})
    if not accepted:
        return _not_attacked("a run refuses every changed file")
    return {"export_changes": accepted, "export_differences": differences}


def _not_attacked(reason: str) -> dict[str, Any]:
    return {"export_changes": 0, "export_differences": None, "export_not_attacked": reason}


def _with_labels(data: DataSettings, corpus: Corpus) -> DataSettings:
    """State the labels of a known corpus, or those declared after the run, as an option."""
    found = {user.level for user in corpus.users}
    return replace(data, labels=data.labels or sorted(found | set(as_list(data.exclude_labels))))


def _export_of(config: Config, out: Path) -> dict[str, bytes]:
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
    with redirect_stderr(io.StringIO()):
        execute(config, out, trains=False)
    run = read_run(out)
    files = export_files(run, config, facts_of(run, config), guarantee=True)
    weights = files[MODEL]
    return files | {MODEL: weights[: 8 + int.from_bytes(weights[:8], "little")]}


def _posts_changes(
    corpus: Corpus, copy: PostsCopy, config: Config
) -> Iterator[tuple[str, PostsChange]]:
    train = split_users(corpus, config.data, config.seed, config.sites).without_silent().train
    holders = Counter(user.level for user in train)
    user = min(train, key=lambda one: holders[one.level])  # A rare label is the likeliest to show.
    person = copy.person(user, corpus)
    yield "another label", PostsChange(person, (_OWN_WORDS,), holders.most_common(1)[0][0])
    yield "a label of their own", PostsChange(person, level="own label")
    yield "no label", PostsChange(person, level="")
    yield "no posts", PostsChange(person, posts=())
    if config.data.site_column and not config.sites.as_clients:
        yield "a site of their own", PostsChange(person, site="own site")


def revealing_changes(surveys: Surveys, config: Config) -> Iterator[tuple[str, SurveyChange]]:
    """Yield named changes to one respondent that could show outside the noised numbers."""
    survey = surveys.surveys[0]
    schema = survey.schema
    train = split_respondents(surveys, config)[survey.name]["train"]
    one, other = random.Random(config.seed).choices(train or survey.respondents, k=2)
    same = SurveyChange((0, one.id), one.answers)
    yield "other answers", replace(same, answers=other.answers)
    if open_ended := [name for name, own in schema.questions.items() if own.other or own.text]:
        yield "words of their own", replace(same, cells=tuple((n, _OWN_WORDS) for n in open_ended))
    yield "no answers", replace(same, answers=(None,) * len(one.answers))
    if failing := tuple((name, own[0]) for name, own in schema.invalid_if.items() if own):
        yield "a failed validity check", replace(same, cells=failing)
    if all(map(has_id, survey.respondents)):
        yield "three visits", replace(same, times=3)
    if config.data.site_column and not config.sites.as_clients:
        yield "a site of their own", replace(same, cells=((config.data.site_column, "own site"),))
