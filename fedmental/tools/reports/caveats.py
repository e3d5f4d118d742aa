"""What qualifies every number of a study. The page and each exported table carry it."""

from collections.abc import Iterator, Sequence

from fedmental.tools.reports.cells import StudyResults
from fedmental.tools.reports.formatting import counted
from fedmental.tools.reports.totals import total_in_words, total_spent


def synthetic_caveats(study: StudyResults) -> Iterator[str]:
    """Say so if any run used synthetic data."""
    synthetic = [result.data.synthetic for result in study.results]
    if any(synthetic):
        share = "All" if all(synthetic) else "Some"
        yield (
            f"{share} of these runs used synthetic users, whose scores say nothing about real "
            "people."
        )


def missing_fold_caveats(study: StudyResults) -> Iterator[str]:
    """Name the settings that lack some of their folds."""
    labels = [cell.label for cell in study.cells if cell.missing_folds]
    if labels:
        yield (
            f"Folds are missing, so not everybody was tested, in: {'; '.join(labels)}. "
            "`fedmental sweep` runs every fold."
        )


def fold_notes(study: StudyResults) -> Iterator[str]:
    """Explain how cross-validated runs are scored, if there are any."""
    folded = [cell for cell in study.cells if cell.folds]
    if not folded:
        return
    folds = " or ".join(map(str, sorted({cell.folds or 0 for cell in folded})))
    yield (
        f"Cross-validation in {folds} folds: a seed's folds are pooled and scored as one test "
        "set, in which nobody is tested twice. Baselines are means over the folds."
    )
    if any(cell.config["data"].get("test_samples") for cell in folded):
        yield "--data.test_samples caps each fold, so not everybody may have been tested."


def privacy_caveats(study: StudyResults) -> list[str]:
    """List the assumptions that the runs' epsilons rest on, each once."""
    ledgers = [result.privacy for result in study.results if result.privacy]
    caveats = list(dict.fromkeys(text for ledger in ledgers for text in ledger.warnings))
    # A setting that lost on validation has spent its epsilon all the same.
    tried = [run.record for cell in study.tried for run in cell.runs]
    total = total_spent(tried) if sum(bool(one.privacy) for one in tried) > 1 else None
    return [total_in_words(total), *caveats] if total and total["runs"] > 1 else caveats


def data_warnings(study: StudyResults) -> list[str]:
    """List the runs' warnings about their data, each once."""
    return list(dict.fromkeys(text for one in study.results for text in one.data.warnings))


def exported_caveats(study: StudyResults, unfinished: Sequence[str]) -> list[str]:
    """List the caveats that go with every CSV and LaTeX table."""
    caveats = [*synthetic_caveats(study), *missing_fold_caveats(study), *fold_notes(study)]
    if unfinished:
        caveats.append(f"Left out, as failed or not finished: {counted(len(unfinished), 'run')}.")
    return caveats + privacy_caveats(study)
