"""A markers file: what the private recipe measures in each user's posts."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from fedmental.config.files import Document, Part, load_document


class WordList(Part):
    typical: float = Field(ge=0, le=1)
    words: list[Annotated[str, StringConstraints(pattern=r"^\w+$", to_lower=True)]]


class Markers(Document):
    pronouns_and_negation: dict[str, WordList] = {}
    vocabulary: dict[str, WordList] = {}
    sentences: dict[str, Annotated[str, Field(min_length=1)]] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.sentences) == 1:
            raise ValueError("sentences are compared with each other, so give none or several")
        return self


def load_markers(name: str) -> Markers:
    return load_document(name, Markers, "markers", "Correct the file, or give --features.markers")
