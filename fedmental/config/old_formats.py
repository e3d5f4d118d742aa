"""Keep the configs, results and commands of earlier releases working as they did."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedmental.config.files import config_chain, given_options, shipped_configs
from fedmental.config.settings import CONFIG_FORMAT, PathLike

_FORMAT_2_CONFIGS = "format-2"  # The shipped configs that have changed since, as they were.
_FORMAT_2_DEFAULTS = (
    "--data.count_everybody=false",
    "--aggregation.colluding_nodes=0",
    "--features.characters=false",
    "--data.hide_outcomes=false",
)
_FORMAT_1_DEFAULTS = (
    *_FORMAT_2_DEFAULTS,
    "--data.partition=stratified",
    "--data.duplicates=drop",
    "--features.share_items=false",
    "--trainer.class_weights=none",
    "--decision.rule=likeliest",
    "--decision.calibrate=false",
)
# Shipped configs that have moved on, and where their former recipe is kept.
_FORMER_RECIPES = {
    "posts/dp": "posts/dp-closed-form",
    "surveys/ft-transformer": "surveys/ft-transformer-800",
}
_CLOSED_FORM_OPTIONS = {"strategy.estimator", "strategy.first_share", "strategy.ridge"}
_FORMAT_1_PARTITION = (
    "This run is of format 1, and its epsilon holds only if the partition is public. Train again "
    "with --data.partition keyed and, for surveys, --data.duplicates keep."
)


def with_recipe(config: PathLike, files: list[Path], overrides: Sequence[str]) -> list[Path]:
    """Replace the shipped configs in a chain with their former recipes, where that is asked for.

    An older format asks for them, and so do the closed form's options on `posts/dp`.
    """
    shipped = shipped_configs()
    if format_of(files, overrides) in ("1", "2"):
        shipped |= shipped_configs(_FORMAT_2_CONFIGS)
        files = config_chain(config, shipped)[1]
    for name, former in _FORMER_RECIPES.items():
        if shipped[name] not in files:
            continue
        later = files[files.index(shipped[name]) + 1 :]
        is_wanted = name == "posts/dp" and _wants_closed_form(given_options(later, overrides))
        if is_wanted or format_of(files, overrides) == "1":
            return config_chain(former, shipped)[1] + later
    return files


def _wants_closed_form(options: dict[str, Any]) -> bool:
    """Whether the options name the closed form, or local trust, where only its two rounds work."""
    strategy, model = (str(options.get(key)).rpartition(".")[2] for key in ("strategy", "model"))
    if strategy == "CentredLogistic":
        return False
    return (
        options.get("privacy.trust") == "local"
        or strategy == "ClosedForm"
        or model == "MarkerClassifier"
        or not _CLOSED_FORM_OPTIONS.isdisjoint(options)
    )


def file_arguments(files: Sequence[Path], overrides: Sequence[str]) -> list[str]:
    """Return the parser's arguments that load a config's chain of files, each `base` first.

    An older format's defaults come after the shipped files, which have changed since, and before
    the user's.
    """
    shipped = {*shipped_configs().values(), *shipped_configs(_FORMAT_2_CONFIGS).values()}
    ours = [f"--config={file}" for file in files if file in shipped]
    theirs = [f"--config={file}" for file in files if file not in shipped]
    defaults = {"1": _FORMAT_1_DEFAULTS, "2": _FORMAT_2_DEFAULTS}
    return [*ours, *defaults.get(format_of(files, overrides), ()), *theirs]


def format_of(files: Sequence[Path], overrides: Sequence[str]) -> str:
    """Return the format that a config's files and options ask for."""
    return str(given_options(files, overrides).get("format", CONFIG_FORMAT))


def sweep_format(manifest: dict[str, Any]) -> int:
    """Return the config format of a stored sweep. Earlier releases recorded it less directly."""
    return int(manifest.get("config_format", 1 if manifest.get("keeps_format_1", True) else 2))


def corrected_privacy(privacy: dict[str, Any]) -> dict[str, Any]:
    """Correct a format 1 result's privacy record with what is now known of its epsilon."""
    warnings = [_FORMAT_1_PARTITION]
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
        from strategies.accounting import Ledger  # Slow, and only these runs need it.

        ledger = Ledger()
        ledger.load_state_dict(privacy)
        known = {"epsilon_replace": ledger.epsilon_replace(privacy["delta"])}
    return privacy | known | {"rests_on_partition": True, "warnings": warnings}
