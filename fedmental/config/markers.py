"""The markers file, which lists what `features.markers` measures in each user's posts."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from fedmental.config.files import Document, Part, load_document


class WordList(Part):
    """Words that are counted together, and their `typical` share of a person's words."""

    typical: float = Field(ge=0, le=1)
    words: list[Annotated[str, StringConstraints(pattern=r"^\w+$", to_lower=True)]]


class Markers(Document):
    """Word lists to count in a user's posts, and sentences to compare the posts with."""

    pronouns_and_negation: dict[str, WordList] = {}
    vocabulary: dict[str, WordList] = {}
    sentences: dict[str, Annotated[str, Field(min_length=1)]] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.sentences) == 1:
            raise ValueError("sentences are compared with each other, so give none or several")
        return self


def load_markers(name: str) -> Markers:
    """Load a markers file, given its path or a shipped name."""
    return load_document(name, Markers, "markers", "Correct the file, or give --features.markers")
