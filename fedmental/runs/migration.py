"""Bring a stored result, audit, checkpoint or sweep up to today's format, as it is opened.

Stored files have checksums, so nothing is written back. Configs are in
`fedmental.config.migration`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedmental.config.files import given_options
from fedmental.data.labels import CSSRS_LABELS
from fedmental.data.surveys.schema import Schema, load_schema, shipped_schemas

Content = dict[str, Any]

_STRATIFIED = (
    "This run is of format 1, and its epsilon holds only if the partition is public. Train again "
    "with --data.partition keyed and, for surveys, --data.duplicates keep."
)


def migrated_result(result: Content, config: Path, schemas: Sequence[str]) -> Content:
    """Correct a result's privacy record with what is now known of its epsilon."""
    privacy = result["privacy"]
    if not privacy or result["format"] >= 3:
        return result
    options = given_options([config], ()) if config.is_file() else {}
    if result["format"] == 1:
        privacy = _as_planned(privacy)
    is_deployed = "noised_scores" in result.get("data", {})
    counts_every_site = not options.get("aggregation.colluding_nodes")
    if is_deployed and privacy["trust"] == "distributed" and counts_every_site:
        from strategies.accounting import against_one_site  # Slow, and only these runs need it.

        privacy = against_one_site(privacy)
    return result | {"privacy": privacy | _facts(result, options, list(map(load_schema, schemas)))}


def _as_planned(privacy: Content) -> Content:
    warnings = [_STRATIFIED]
    epsilon = privacy["epsilon"]
    planned = privacy.get("target_epsilon") or epsilon
    if epsilon < 0.99 * planned:
        warnings.append(
            f"A run stopped early and stored an epsilon of {epsilon:.3g}. What holds is the "
            f"planned {planned:g}."
        )
        # Its ledger lists only the releases that were made.
        known = {"epsilon": planned, "epsilon_replace": None}
    elif privacy["trust"] == "local":
        known = {"epsilon_replace": epsilon}
    else:
        from strategies.accounting import Ledger

        ledger = Ledger()
        ledger.load_state_dict(privacy)
        known = {"epsilon_replace": ledger.epsilon_replace(privacy["delta"])}
    return privacy | known | {"rests_on_partition": True, "warnings": warnings}


def _facts(result: Content, options: Content, schemas: Sequence[Schema]) -> Content:
    """Work out what an older run left undeclared. Only known corpora and surveys were public."""
    data = result.get("data", {})
    if data.get("synthetic"):
        return {"undeclared": []}
    labels = set(result.get("recall_by_label", ()))
    is_cssrs = len(labels) > 2 and labels <= CSSRS_LABELS and options.get("data.classes") != "all"
    is_survey = result.get("task") == "surveys"
    has_site_nodes = options.get("data.site_column") and options.get("sites.as_clients")
    dropped = data.get("dropped", ())
    lacks = {
        "labels": not (is_survey or is_cssrs),
        "people": any(what.startswith(("users", "respondents", "rows of")) for what in dropped),
        "same_people": options.get("data.path") and len(data.get("sources", ())) > 1,
        "schemas": is_survey and not (schemas and all(map(_is_shipped, schemas))),
        "sites": has_site_nodes and result["privacy"]["trust"] == "distributed",
    }
    has_rows = options.get("data.row_per_user") or any(not schema.id for schema in schemas)
    undeclared: Content = {"undeclared": [kind for kind in lacks if lacks[kind]]}
    return undeclared | ({"unit": "row"} if has_rows else {})


def _is_shipped(schema: Schema) -> bool:
    """Whether each of a stored schema's questions is word for word a shipped schema's."""

    def questions(one: Schema) -> set[tuple[str, str]]:
        return {
            (name, question.model_dump_json(exclude={"optional"}))
            for name, question in one.questions.items()
        }

    shipped = (load_schema(str(path)) for path in shipped_schemas().values())
    return any(questions(schema) <= questions(one) for one in shipped)


def migrated_audit(audit: Content) -> Content:
    """Drop what measured nothing: format 1 made one guess for all under secure aggregation."""
    if audit["format"] > 1 or not audit["secure_aggregation"] or audit["label_recovery"] is None:
        return audit
    reason = "this audit is older than the attack on secure sums. Run `fedmental audit` again"
    return audit | {"label_recovery": None, "label_baseline": None, "label_not_attacked": reason}


def migrated_checkpoint(state: Content, fingerprint: str, is_private: bool) -> Content:
    """Return a checkpoint in today's layout. `fingerprint` is that of today's reading."""
    if state["format"] >= 3:
        return state
    # People who gave no answer were not counted, which changes only a private run.
    if not is_private and fingerprint.startswith(f"{state['fingerprint']} of "):
        state = state | {"fingerprint": fingerprint}
    if state["format"] > 1 or not (monitor := state["monitor"]):
        return state
    training = monitor["training"]
    if "rounds_done" in training:  # A federated run stored its strategy's state at the top.
        size = sum(weight.nbytes for weight in monitor["latest"])
        sent, failed = training["client_updates"], training["failed_updates"]
        strategy = training | {"bytes": [sent * size, (sent + failed) * size]}
        training = {"strategy": strategy, "stopped": training["stopped"]}
    return state | {"monitor": monitor | {"settled": {}, "training": training}}


def migrated_sweep(manifest: Content) -> Content:
    """Note whether a sweep began with an earlier release, whose shipped configs were others."""
    is_older = manifest.get("config_format", 1) < 4
    return {"keeps_stored_configs": is_older} | manifest
