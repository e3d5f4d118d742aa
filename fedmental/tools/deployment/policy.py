"""A site's own rules, and the only way in which a coordinator's config reaches it."""

import json
import secrets
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BeforeValidator, Field

from fedmental.config.files import Document, load_document, shipped_documents
from fedmental.config.parsing import MODEL_OPTIONS, parse_config
from fedmental.config.privacy import DEFAULT_MECHANISM, MECHANISMS
from fedmental.config.sections import Component
from fedmental.config.settings import DEVICE_PATTERN, Config, FeatureSettings, TrainerSettings
from fedmental.errors import InputError
from fedmental.privacy.mechanism import mechanism_of
from fedmental.system.cache import replacing
from fedmental.tools.deployment.credentials import POLICY

MAX_RECIPE_BYTES = 2**16
FEWEST_WITHOUT_NOISE = 5
_Null = BeforeValidator(lambda value: None if value in ("null", "~", "") else value)

# All that a coordinator may set. None of it is a path, but for models, which a policy must list.
_RECIPE = {
    "data": "classes at_risk exclude_labels clean remove_disclosures outcomes hide_outcomes "
    "hide_own_items train_samples validation_samples test_samples",
    "features": "kind buckets longest_ngram count_power encoder chunk_tokens max_chunks markers "
    "projection",
    "prompts": "model tokenizer system max_tokens max_new_tokens answer_batch_size",
    "split": "labels clip_norm noise_ratio",
    "trainer": "batch_size precision",
    "federation": "local_epochs fraction weighting",
    "stopping": "monitor",
    "privacy": "epsilon",
}
# These are sent only where they are set. A recipe is part of the name under which a site keeps
# replies and checkpoints, so one that does not use them must stay the same text.
_WHERE_SET: dict[str, dict[str, Any]] = {
    "features": {"class_path": None, "init_args": {}, "blocks": False, "share_items": True}
    | {"unit": "chunks", "layers": None, "int8": True, "word_buckets": 0, "characters": False}
    | {"common_weight": 1.0, "phrase_weight": 1.0, "max_posts": None},
    "privacy": {"mechanism": "randomised-response", "delta": 1e-5},
    "trainer": {
        key: getattr(TrainerSettings, key)
        for key in ("gradient_clip_val", "gradient_clip_algorithm", "accumulate_grad_batches")
    },
}
_OwnOption = Literal[
    "path",
    "schema",
    "sheet",
    "encoding",
    "user_column",
    "text_column",
    "label_column",
    "reader",
    "conflicting_labels",
    "same_people",
    "time_column",
    "day_first",
    "speaker_column",
    "speaker",
]


class Refused(InputError):
    """A request is beyond a site's policy. The message goes to the coordinator."""


class RefusedInPrivate(Refused):
    """A refusal whose `detail` names ids or paths, and so stays at the site."""

    def __init__(self, message: str, detail: str) -> None:
        super().__init__(f"{message} See its own log.")
        self.detail = detail


class Policy(Document):
    """A site's `site.yaml`. docs/how-to/deployment.md describes each key."""

    name: str
    coordinator: str
    data: dict[_OwnOption, str | list[str] | dict[str, Any]]
    epsilon: Annotated[Annotated[float, Field(gt=0, le=400)] | None, _Null] = None
    delta: float = Field(1e-5, gt=0, lt=1)
    neighbours: Literal["zero-out", "replace"] = "zero-out"
    fewest_people: Annotated[Annotated[int, Field(ge=1)] | None, _Null] = None
    honest_nodes: Annotated[Annotated[int, Field(ge=1)] | None, _Null] = None
    exact_sums: bool = False
    exact_evaluation: bool = False
    evaluation_epsilon: float = Field(1.0, ge=0.01, le=400)
    withdrawn: list[str] = []
    already_removed: list[str] = []
    labels: list[str] = []
    undeclared: Literal["refuse", "warn"] = "refuse"  # Stored policies have it. Every site refuses.
    spellings: dict[str, str] = {}
    compare_with_alone: bool = True
    device: str = Field("cpu", pattern=f"^({DEVICE_PATTERN})$")
    classes: list[str] = [
        "lightning_modules.LinearClassifier",
        "lightning_modules.MarkerClassifier",
        "lightning_modules.CentredClassifier",
        "lightning_modules.EncoderClassifier",
        "lightning_modules.HeadFirstEncoder",
        "lightning_modules.SequenceClassifier",
        "lightning_modules.TabularClassifier",
        "lightning_modules.LoraLanguageModel",
        "lightning_modules.SplitLanguageModel",
        "strategies.scaffold.ScaffoldRule",
    ]
    pretrained: list[str] = [
        "sentence-transformers/all-MiniLM-L6-v2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ]
    markers: list[str] = []

    def fewest_in_sum(self, noised: bool) -> int:
        """Return the fewest of this site's people that a sum may hold."""
        if self.fewest_people:
            return self.fewest_people
        return FEWEST_WITHOUT_NOISE if self.honest_nodes and not noised else 1

    @property
    def counted_nodes(self) -> int:
        """How many nodes' noise a charge counts on.

        One other site may side with the coordinator, and it knows its own share.
        """
        return max((self.honest_nodes or 1) - 1, 1)

    @property
    def serves_exact(self) -> bool:
        """Whether the site sends sums that it has not noised. A cap overrules `exact_sums`."""
        return self.exact_sums and not self.epsilon

    @property
    def is_protected(self) -> bool:
        """Whether the site has kept any protection, and so must not let options move its counts."""
        needs_company = self.fewest_in_sum(noised=False) > 1
        return not (self.serves_exact and self.exact_evaluation) or needs_company


def recipe_of(config: Config, has_everybody: bool = False) -> str:
    """Return the options of a config that sites need, as JSON.

    `has_everybody` asks for a table or a regression, for which nobody is held out.
    """
    whole = asdict(config)
    chosen = {
        name: {key: whole[name][key] for key in keys.split()} for name, keys in _RECIPE.items()
    }
    for name, defaults in _WHERE_SET.items():
        own = whole[name]
        chosen[name] |= {key: own[key] for key in defaults if own[key] != defaults[key]}
    if not mechanism_of(config).draws_respondents:  # No other site has a use for it.
        chosen["privacy"].pop("delta", None)
    chosen |= {key: whole[key] for key in ("seed", "setting", "model")}
    for name in ("client_layers", "head"):  # Left out unless set, so a stored recipe still matches.
        if config.setting == "split" and not chosen["model"]["init_args"].get(name):
            chosen["model"]["init_args"].pop(name, None)
    if config.supply:
        chosen["supply"] = config.supply
    return json.dumps(chosen | ({"everybody": True} if has_everybody else {}))


def stored_spellings(recipe: str) -> list[str]:
    """Return the texts under which a site may have kept a recipe's replies and states.

    The first is today's. Format 3 ended `data` with an option that now always holds.
    """
    return [recipe, recipe.replace('}, "features":', ', "count_everybody": true}, "features":', 1)]


def asks_for_everybody(recipe: str) -> bool:
    """Whether a recipe, which a site has checked, is that of a table or a regression."""
    return json.loads(recipe[:MAX_RECIPE_BYTES]).get("everybody") is True


def _unlisted(value: Any, key: str) -> Refused:
    return Refused(
        f"{str(value)[:100]!r} is not among the policy's `{key}`. Choose another, or have the site "
        "list it there."
    )


def _is_plain(value: Any) -> bool:
    parts = value if isinstance(value, list) else [value]
    return not any(isinstance(part, dict | list) for part in parts)


@dataclass(frozen=True)
class Site:
    """A site's folder and policy. The policy is read for every request, so edits hold at once."""

    folder: Path
    policy: Policy

    @classmethod
    def open(cls, folder: Path) -> "Site":
        """Read the policy in a site's folder."""
        if not (path := folder / POLICY).is_file():
            raise InputError(f"{folder}: has no {POLICY}. Give a site's folder from `deploy`.")
        return cls(folder.absolute(), load_document(str(path), Policy, "policies", "Correct it"))

    @property
    def split_key(self) -> Path:
        """The file with the secret that splits this site's people. It is made on first use."""
        if not (path := self.folder / "split.key").exists():
            with replacing(path) as file:
                file.write(secrets.token_hex(32).encode())
        return path

    def own_data(self) -> dict[str, Any]:
        """Return the `--data.*` options that read this site's file."""
        data: dict[Any, Any] = dict(self.policy.data)
        if not isinstance(data.get("path"), str):
            raise InputError(f"{self.folder / POLICY}: `data` needs one `path`. Correct it.")
        if any(isinstance(value, dict) for key, value in data.items() if key != "reader"):
            raise InputError(f"{self.folder / POLICY}: in `data`, only `reader` is a mapping.")
        if isinstance(data.get("reader"), dict):  # A policy is read as text, and these have types.
            data["reader"] = yaml.safe_load((self.folder / POLICY).read_bytes())["data"]["reader"]
        for key in ("same_people", "day_first"):
            if (answer := data.get(key)) is not None:
                if str(answer).lower() not in ("true", "false"):
                    raise InputError(f"{self.folder / POLICY}: `{key}` must be true or false.")
                data[key] = str(answer).lower() == "true"
        if isinstance(schema := data.get("schema"), str) and (self.folder / schema).is_file():
            data["schema"] = str(self.folder / schema)
        return data | {"path": str(self.folder / data["path"]), "split_keys": str(self.split_key)}

    def check_plugin(self, class_path: Any, arguments: Mapping[str, Any]) -> None:
        """A featuriser or a client rule. It is imported only once it is known to be listed."""
        if class_path not in self.policy.classes:
            raise _unlisted(class_path, "classes")
        if not all(map(_is_plain, arguments.values())):
            raise Refused(f"the arguments of {class_path} must be plain values, or lists of them.")
        # As a plugin, a listed model would be built with arguments that nothing has checked.
        if hasattr(Component(class_path).resolve(), "training_step"):
            raise Refused(f"{class_path} is a model, and is served only as one.")

    def checked(self, recipe: str) -> dict[str, Any]:
        """The recipe's known options, with this site's own data, as a config's content."""
        try:
            asked = json.loads(recipe[:MAX_RECIPE_BYTES])
            content: dict[str, Any] = {
                name: {key: asked[name][key] for key in own.split()}
                for name, own in _RECIPE.items()
            }
            for name, defaults in _WHERE_SET.items():
                content[name] |= {key: asked[name].get(key, defaults[key]) for key in defaults}
            content["features"]["init_args"] = dict(content["features"]["init_args"])
            content["supply"] = {str(k): str(v) for k, v in dict(asked.get("supply", {})).items()}
            model = {"class_path": asked["model"]["class_path"]}
            model["init_args"] = dict(asked["model"]["init_args"])
            content |= {
                "seed": int(asked["seed"]),
                "setting": str(asked["setting"]),
                "model": model,
            }
        except (ValueError, KeyError, TypeError) as error:
            raise Refused("the request is malformed. Use one version of FedMental.") from error
        markers = [*shipped_documents("markers"), *self.policy.markers]
        pretrained = [None, *self.policy.pretrained]
        head = model["init_args"].get("head") if content["setting"] == "split" else None
        named: tuple[tuple[Any, list[Any], str], ...] = (
            (model["class_path"], self.policy.classes, "classes"),
            (head, [None, *self.policy.classes], "classes"),
            (content["features"]["markers"], markers, "markers"),
            *((content[section][key], pretrained, "pretrained") for section, key in MODEL_OPTIONS),
            (model["init_args"].get("encoder"), pretrained, "pretrained"),
            (model["init_args"].get("checkpoint"), pretrained, "pretrained"),
        )
        for value, allowed, key in named:
            if value not in allowed:
                raise _unlisted(value, key)
        # Any other name is a class path, which building the config would import.
        if content["privacy"].get("mechanism", DEFAULT_MECHANISM) not in list(MECHANISMS):
            raise Refused("a site serves only FedMental's own privacy mechanisms.")
        if any(isinstance(value, dict | list) for value in model["init_args"].values()):
            raise Refused("a model's arguments must be plain values.")
        features = FeatureSettings(**content["features"])
        if features.class_path is not None:
            self.check_plugin(features.class_path, features.init_args)
        content["data"] |= self.own_data()
        content["trainer"]["device"] = self.policy.device
        content["privacy"]["noise"] = "secure"
        return content | {"shards": {"clients": 1}}

    def config(self, recipe: str) -> Config:
        """Turn a coordinator's recipe into a config for this site's data."""
        content = self.checked(recipe)
        # The parser would read these as YAML, and import any class that it found in them.
        arguments = content["features"].pop("init_args")
        config = parse_config(yaml.safe_dump(content))
        config = replace(config, features=replace(config.features, init_args=arguments))
        return mechanism_of(config).config
