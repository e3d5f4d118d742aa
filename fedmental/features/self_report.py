"""Sum up a user's sentence embeddings: what they say of themselves, and their mean embeddings.

Self-report similarity is how near a user's sentences come to each of a few public ones, such as "I
cannot sleep". Only sentences in the first person count, so that "you must be so tired" does not.
"""

import re
from collections.abc import Sequence

import numpy as np
import torch

from fedmental.config.settings import FeatureSettings, TrainerSettings
from fedmental.data.corpus import User
from fedmental.features.cosines import UNRELATED, standardised, stretch_of
from fedmental.features.ngrams import WORD
from fedmental.features.sentences import Embedded, SentenceEncoder, sentences_of

_SELF = re.compile(r"\b(i|me|my|myself|mine)\b", re.IGNORECASE)
_OTHER = re.compile(r"\b(you|your|yourself|u)\b", re.IGNORECASE)
# These make up about a third of English text, and are rare in other languages.
_ENGLISH = frozenset(
    "the and to of that it you my is was with this have not but for be are just they she".split()
)
_LEAST_ENGLISH_SHARE = 0.04
_PASSAGE_WORDS, _LEAST_PASSAGE_SHARE = 200, 0.4
_NEAREST = 3
_USUAL_COSINE, _USUAL_SPREAD = 0.2, 0.15


def sentence_features(
    users: Sequence[User], public: list[str], settings: FeatureSettings, hardware: TrainerSettings
) -> torch.Tensor:
    """Return a row a user: a similarity to each `public` sentence, then the mean embeddings.

    The middle layers' mean comes before the last layer's, unless `--features.layers` is empty.
    For a short history, the last layer reads it as one passage.
    """
    histories = [read_sentences(user, settings) for user in users]
    encoder = SentenceEncoder(settings, hardware)
    stretch = 1.0
    if settings.standard_cosines and public:
        (unrelated,) = encoder.embed([UNRELATED])
        stretch = stretch_of(unrelated[:, -1])
    passages = list(map(_opening_passage, histories))
    wholes = iter([own[0, -1] for own in encoder.embed([[text] for text, _ in passages if text])])
    embedded = encoder.embed([public or [""], *histories])
    anchors = next(embedded)[: len(public), -1].astype(np.float32)
    rows = []
    for own, vectors, (text, share) in zip(histories, embedded, passages, strict=True):
        means = vectors.mean(axis=0, dtype=np.float32)
        if text:  # At the mean's own length, so that short histories do not stand apart.
            means[-1] += share * (np.linalg.norm(means[-1]) * next(wholes) - means[-1])
        cosines = standardised(vectors[:, -1].astype(np.float32) @ anchors.T, stretch)
        rows.append(np.append(_similarities(own, cosines), side_by_side(means[None], settings)))
    return torch.from_numpy(np.array(rows, dtype=np.float32))


def _opening_passage(sentences: list[str]) -> tuple[str, float]:
    """Return a history's first sentences as one text, and their share of its words.

    A passage's embedding keeps its topic better than the mean of its sentences' does. The text is
    empty where it would be one sentence, or too small a share to repay its time.
    """
    words = np.cumsum([len(one.split()) for one in sentences])
    count = int(np.searchsorted(words, _PASSAGE_WORDS, "right"))
    share = float(words[count - 1] / max(words[-1], 1))
    return (
        (" ".join(sentences[:count]), share)
        if count > 1 and share >= _LEAST_PASSAGE_SHARE
        else ("", 0.0)
    )


def read_sentences(user: User, settings: FeatureSettings) -> list[str]:
    """Return a user's sentences. `max_chunks` cuts each post short, counting words as tokens."""
    if settings.max_chunks is None:
        return sentences_of(user.posts)
    most = settings.max_chunks * settings.chunk_tokens
    return sentences_of([" ".join(post.split(" ")[:most]) for post in user.posts])


def side_by_side(vectors: Embedded, settings: FeatureSettings) -> np.ndarray:
    """Return a unit row a sentence, which joins the layers that are used."""
    used = vectors[:, int(settings.layers == []) :].astype(np.float32)
    return used.reshape(len(used), -1) / used.shape[1] ** 0.5


def _similarities(sentences: list[str], cosines: np.ndarray) -> np.ndarray:
    """Return the mean of each anchor's three highest cosines, scaled to a length of about 1."""
    if _is_english(sentences):  # In another language, there is no telling whom a sentence is about.
        cosines *= np.array([_is_about_self(sentence) for sentence in sentences])[:, None]
    nearest = np.sort(cosines, axis=0)[-_NEAREST:].mean(axis=0)
    return (nearest - _USUAL_COSINE) / (_USUAL_SPREAD * max(len(nearest), 1) ** 0.5)


def _is_about_self(sentence: str) -> bool:
    return bool(_SELF.search(sentence)) and not _OTHER.search(sentence)


def _is_english(sentences: list[str]) -> bool:
    words = WORD.findall(" ".join(sentences).lower())
    return sum(word in _ENGLISH for word in words) >= _LEAST_ENGLISH_SHARE * len(words)
