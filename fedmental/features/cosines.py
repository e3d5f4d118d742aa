"""Put any encoder's cosines on one scale, so that one threshold suits them all.

Unrelated sentences have a cosine near 0.15 under MiniLM, and near 0.8 under E5. Distances from 1
are stretched until a fixed, public list of unrelated sentences lies as far apart as under MiniLM.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

UNRELATED = (
    "I ride a bicycle to the station",
    "Do you like pizza?",
    "I have repaired a leaking tap",
    "How many languages do you speak?",
    "I play the violin",
    "Have you ever owned a dog?",
    "I voted in the last election",
    "What colour is your front door?",
    "I water the tomatoes in summer",
    "Do you wear glasses?",
    "I keep my receipts in a drawer",
    "Have you seen a solar eclipse?",
)
_MINILM_DISTANCE = 0.85


def stretch_of(unrelated: NDArray[Any]) -> float:
    """Return an encoder's factor for `standardised`, given its unit vectors of `UNRELATED`."""
    vectors = unrelated.astype(np.float64)
    distance = 1 - (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)].mean()
    # Rounded, so that another processor's arithmetic gives the same factor.
    return max(round(_MINILM_DISTANCE / max(float(distance), 0.01), 1), 1.0)


def standardised(cosines: NDArray[Any], stretch: float) -> NDArray[Any]:
    """Return cosines as MiniLM would give them. Equal texts keep a cosine of 1."""
    return cosines if stretch == 1 else np.clip(1 - stretch * (1 - cosines), -1, 1)
