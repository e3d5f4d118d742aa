"""What `result.json` holds, as types. Keys that are not named here are kept as they are."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from fedmental.metrics.scores import Scores

Count = int | float  # One that has noise need not be whole.
Scored = Literal["test", "validation", "constant", "source_only"]
"""The model on its test or validation people, or a baseline on the test people."""
Grouping = Literal["test_set", "source", "outcome", "site", "file_label"]
"""A way to divide the test people."""


class _Record(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)


class Privacy(_Record):
    """A private run's guarantee, and the releases that it is computed from."""

    epsilon: float
    delta: float
    trust: Literal["central", "distributed", "local"]
    unit: str
    noise: str
    releases: list[dict[str, Any]]
    epsilon_replace: float | None = None
    mechanism: str | None = None
    warnings: list[str] = []

    @property
    def trusted_party(self) -> str:
        """Who is trusted. With synthetic respondents it is their own site, not the server."""
        return "site" if self.mechanism == "synthetic" else self.trust


class Released(_Record):
    """What a private run's releases tell of its logits, with an entry for each class.

    Adding `shift` makes them log probabilities. `mean` and `covariance` are over people.
    `errors` are the standard deviations of the noise in the classes' `shares`.
    """

    shift: list[float]
    mean: list[float] | None = None
    covariance: list[list[float]] | None = None
    shares: list[float] | None = None
    errors: list[float] | None = None

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        rows = [self.mean, self.shares, self.errors, self.covariance, *(self.covariance or ())]
        if any(row is not None and len(row) != len(self.shift) for row in rows):
            raise ValueError("its lists differ in length")
        return self


class Data(_Record):
    """What was read, what was dropped, and the reader's warnings."""

    synthetic: bool
    sources: list[str]
    checksum: str | None
    warnings: list[str]
    dropped: dict[str, Count] = {}
    history_words: dict[str, list[int]] | None = None
    noised_scores: bool | None = None


class Cost(_Record):
    """Training's traffic. It is None where it would give away how many were sampled."""

    client_updates: Count | None = None
    bytes_up: Count | None = None
    client_parameters: Count | None = None


class Part(_Record):
    """The scores on some test people, which are None if withheld. A site has the rest too."""

    test: Scores | None
    constant: Scores | None = None
    source_only: Scores | None = None
    samples: Count = 0
    train: Count | None = None
    lean: float | None = None
    folder: str | None = None
    too_small: bool = False

    def scores(self, of: Scored) -> Scores:
        """Return the model's scores or a baseline's, or none if they are not stored."""
        return getattr(self, of, None) or {}


class Result(Part):
    """A whole run's result. An option that an older release did not store has its default."""

    name: str
    setting: Literal["centralized", "federated", "split", "prompted"]
    seed: int
    counts: dict[str, Count | None]
    constant: Scores | None
    privacy: Privacy | None
    data: Data
    task: Literal["posts", "surveys"] = "posts"
    folds: int | None = None
    fold: int | None = None
    validation: Scores | None = None
    constant_answer: bool = False
    classes: list[str] = []
    at_risk: list[str] = []
    class_counts: dict[str, dict[str, dict[str, Count | None] | None]] | None = None
    recall_by_label: Scores | None = None
    test_sets: dict[str, Part] = {}
    by_source: dict[str, Part] = {}
    by_outcome: dict[str, Part] = {}
    by_site: dict[str, Part] = {}
    site_model: Literal["joint", "personal", "alone"] | None = None
    released: Released | None = None
    cost: Cost = Cost()
    steps: dict[str, int | None] = {}
    versions: dict[str, str] = {}

    @model_validator(mode="before")
    @classmethod
    def _allow_no_data(cls, content: Any) -> Any:
        """The joint model that a site received was scored on nobody, so it names no data."""
        if isinstance(content, dict) and content.get("test", {}) is None:
            return {"data": Data(synthetic=False, sources=[], checksum=None, warnings=[])} | content
        return content

    @model_validator(mode="after")
    def _check_main_scores(self) -> Self:
        needed = {self.metric, "macro_f1", "accuracy"} if self.is_scored else ()
        for of in ("test", "constant"):
            if lacking := sorted(name for name in needed if self.scores(of).get(name) is None):
                raise ValueError(f"{of}.{lacking[0]} is missing")
        return self

    @property
    def is_scored(self) -> bool:
        """Whether anybody was tested. A coordinator's sites may all refuse."""
        return any(score is not None for score in self.scores("test").values())

    @property
    def metric(self) -> str:
        """The key of the main score: ANLS for surveys, and macro-F1 for posts."""
        return "anls" if "anls" in self.scores("test") else "macro_f1"

    @property
    def noise(self) -> str | None:
        """Whether its noise is `secure` or `seeded`, or None if it has no epsilon."""
        return self.privacy.noise if self.privacy else None

    def parts(self, grouping: Grouping) -> dict[str, Part]:
        """Return the stored scores of each site, source, outcome, label or named test set."""
        if grouping == "file_label":
            recalls = self.recall_by_label or {}
            return {label: Part(test={"accuracy": recall}) for label, recall in recalls.items()}
        return self.test_sets if grouping == "test_set" else getattr(self, f"by_{grouping}")

    def people_by_class(self, outcome: str, side: str) -> dict[str, Any]:
        """Return how many of each class one split has, or nothing if that is not stored."""
        return (self.class_counts or {}).get(outcome, {}).get(side) or {}
