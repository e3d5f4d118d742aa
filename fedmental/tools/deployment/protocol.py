"""What a coordinator and its sites tell each other, beyond a recipe and a round's weights."""

from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedmental.config.settings import DataSettings, as_list
from fedmental.data.corpus import Notes, Source
from fedmental.data.labels import define_task, label_text
from fedmental.data.surveys.schema import Schema
from fedmental.errors import InputError
from fedmental.privacy.public import PublicFacts, Unit
from fedmental.runs.stored_result import Released

VERSION = f"FedMental {version('fedmental')}, protocol 5"

# What a joining site asks for first. A split server answers it, and a SuperLink does not.
RECIPE_ROUTE = "/split/1/recipe"
VERSION_HEADER = "fedmental-version"
CHECK = "query.check"
FINISH = "query.finish"
LEAVE = "query.leave"
# Keys of a request or a reply.
BODY = "body"
STUDY = "study"
CLASS_COUNTS = "class_counts"  # Asks for them, with the name of the run.
CLASS_WEIGHTS = "class_weights"
WITHHOLD_LOSS = "withhold_loss"

MAX_BODY_BYTES = 32 * 2**20

Count = Annotated[int, Field(ge=0, le=10**8)]


class Malformed(ValueError):
    """A message is not of this version's protocol."""


class Body(BaseModel):
    """A message between a coordinator and a site, sent as JSON."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")

    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    @classmethod
    def read(cls, text: Any) -> Self:
        try:
            return cls.model_validate_json(str(text)[:MAX_BODY_BYTES])
        except ValidationError as error:
            raise Malformed(f"not a {cls.__name__} of {VERSION}") from error


class Labels(Body):
    """A posts site's. `at_risk` is given where its corpus's layout fixes them."""

    names: list[str] = Field(min_length=1)
    at_risk: list[str] | None = None


class Description(Body):
    """A site, as the coordinator knows it. At a protected site, nobody's answers move any of it.

    `people` is how many train, and `counts` the sides' people or survey samples. `class_counts` are
    training's, by label or by outcome and answer, where the site tells them.
    """

    version: str
    people: Count
    counts: dict[Literal["train", "validation", "test"], Count]
    is_exact: bool
    is_protected: bool
    withholds_a_side: bool = False
    counts_left_out: bool = False
    labels: Labels | None = None
    survey: Schema | None = None
    class_counts: dict[str, Count] | None = None
    caveats: list[str] = []
    unit: Unit = "user"
    undeclared: list[Literal["labels", "schemas", "people"]] = []


class RunName(Body):
    """`id` is random, and stays when the run resumes. `label` is its folder's name."""

    id: str = Field(default="", pattern=r"^[0-9a-f]{0,64}$")
    label: str = Field(default="run", pattern=r"^\w[\w.-]{0,79}$")
    config: str = Field(default="", max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")


class Study(Body):
    """What the sites' descriptions come to. `class_of` maps each posts site's labels."""

    run: RunName = RunName()
    site_is_client: bool = False
    classes: list[str] = []
    at_risk: list[str] = []
    class_of: dict[str, dict[str, str]] = {}
    surveys: list[Schema] = []
    has_everybody: bool = False


class Rounds(Body):
    """Rounds whose instructions are alike. `times` is how often each of a site's clients trains.

    `fewest` and `most` are of its clients in one of those rounds, where any take part.
    """

    instructions: dict[str, bool | int | float | str]
    times: list[Count]
    fewest: Count
    most: Count


class Plan(Body):
    """All that a site will be asked for. The first of `rounds` is the next round, on its own.

    With `skips_if_paid`, that round is left out if a site has already been charged for it.
    """

    rounds: list[Rounds] = Field(min_length=1)
    quorum: tuple[int, int] | None
    skips_if_paid: bool


class Verdict(Body):
    """From a site that would serve the plan. `unscored` is why it would not score the model."""

    paid_round: Count
    unscored: str


class Guarantee(Body):
    """The coordinator's record of the joint model's privacy. A site's own is its ledger."""

    model_config = ConfigDict(extra="allow")

    epsilon: float = Field(ge=0, allow_inf_nan=False)
    epsilon_replace: float = Field(ge=0, allow_inf_nan=False)
    delta: float = Field(ge=0, lt=1)
    trust: Literal["central", "local", "distributed"]


class Ending(Body):
    """Comes with the joint model's weights. `epochs` is for training alone."""

    privacy: Guarantee | None
    counts: dict[str, Count]
    is_personal: bool
    epochs: int = Field(ge=1, le=10**4)
    released: Released | None = None


def facts_of_sites(told: Iterable[Any], **known: Any) -> PublicFacts:
    """Combine the sites' facts. Whatever one site has not declared is undeclared for the study."""
    told = list(told)
    unit: Unit = "row" if any(own.unit == "row" for own in told) else told[0].unit
    undeclared = frozenset(kind for own in told for kind in own.undeclared)
    return PublicFacts(unit, undeclared=undeclared, **known)


def agreed_classes(told: Mapping[str, Labels], settings: DataSettings) -> Study:
    """As a simulation merges the sites' files. An excluded label has no class."""
    each = "; ".join(f"{site} has {', '.join(own.names)}" for site, own in told.items())
    excluded = set(map(label_text, as_list(settings.exclude_labels)))
    unknown = excluded.difference(*(own.names for own in told.values()))
    if unknown:
        raise InputError(f"--data.exclude_labels: no site has {min(unknown)!r}. ({each}.)")
    sources = {}
    for site, own in told.items():
        # A clinic with only patients is read as the site that has their controls too.
        wider = [one for one in told.values() if set(own.names) <= set(one.names)]
        widest = max(wider, key=lambda one: len(one.names))
        kept = {label: label for label in widest.names if label not in excluded}
        fixed = None if own.at_risk is None else frozenset(own.at_risk)
        sources[site] = Source("site", {}, kept, fixed)
    remedy = "A site can give its labels the study's words, under `spellings` in its policy"
    try:
        task = define_task(sources, settings, Notes())
    except InputError as error:
        raise InputError(f"{error} ({each}.) {remedy}.") from error
    classes_at = [set(own.values()) for own in task.class_of.values()]
    if len(task.classes) > 2 and set(task.classes) not in classes_at:
        raise InputError(
            f"No site has all the classes, so one may be spelt in two ways: {each}. {remedy}. If "
            "they all differ, have one site list them all under `labels`."
        )
    return Study(classes=list(task.classes), at_risk=list(task.at_risk), class_of=task.class_of)
