"""Read which way an English question points, with a pretrained sentiment model.

An embedding cannot: to it, "calm" is near "nervous". The sentiment model gives a neutral question a
sign too, so a tone means something only beside that of a question on the same subject.
"""

import re
from functools import cache
from typing import Any

import torch

from fedmental.features.tokens import loading_pretrained
from lightning_modules.pretrained import load_pretrained

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_COMMIT = "714eb0fa89d2f80546fda750413ed43d93601a13"

_CLEAR = 2.0
_ASKING = re.compile(r"^.*?\b(?:do|did|(are|were|have|can|would)) you\b", re.IGNORECASE)


def tone_of(wording: str) -> float:
    """Return the log odds that a wording is pleasant. The first call loads the model."""
    return _tone(MODEL, as_statement(wording))


def as_statement(wording: str) -> str:
    """Reword a question as a person's own statement. The model takes a question for a complaint."""

    def first_person(asked: re.Match[str]) -> str:
        verb = (asked[1] or "").lower()
        return f"I {({'are': 'am', 'were': 'was'}).get(verb, verb)}".strip()

    text = re.sub(r"\byour\b", "my", _ASKING.sub(first_person, wording))
    return f"These days, {text.rstrip('?. ')}."


def sign_of(tone: float) -> int:
    """Return 1 for a clearly pleasant tone, -1 for a clearly unpleasant one, or else 0."""
    return (tone >= _CLEAR) - (tone <= -_CLEAR)


def are_opposed(first: float, second: float, gap: float = 7.0) -> bool | None:
    """Whether tones point opposite ways, and lie `gap` apart. None if neither way is clear."""
    agreement = sign_of(first) * sign_of(second)
    if agreement > 0:
        return False
    return True if agreement and abs(first - second) >= gap else None


@cache
def _tone(name: str, statement: str) -> float:
    tokenizer, model = _loaded(name)
    with torch.no_grad():
        logits = model(**tokenizer(statement, truncation=True, return_tensors="pt")).logits[0]
    return float(logits[1] - logits[0])


@cache
def _loaded(name: str) -> tuple[Any, Any]:
    with loading_pretrained():
        model = load_pretrained("AutoModelForSequenceClassification", name, revision=_COMMIT)
        return load_pretrained("AutoTokenizer", name, revision=_COMMIT), model.eval()
