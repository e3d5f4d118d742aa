"""`fedmental explain`: the words that push a model towards each class (FedMental, section 5)."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from fedmental.config.parsing import Overrides, as_arguments
from fedmental.config.settings import PathLike
from fedmental.data.files import with_tables_saved
from fedmental.data.posts.loading import load_corpus
from fedmental.data.posts.partition import split_users
from fedmental.errors import InputError
from fedmental.features.posts import feature_arguments
from fedmental.runs.folder import EXPLANATION, read_run, write_extra
from fedmental.runs.pretrained import as_trained
from fedmental.runs.stored_model import read_model, stored_config
from fedmental.tools.explaining.answers import answer_weights
from fedmental.tools.explaining.categories import (
    EMOTION,
    HEALTH,
    Lexicon,
    empath_lexicon,
    liwc_lexicon,
)
from fedmental.tools.explaining.encoders import encoder_attributions
from fedmental.tools.explaining.vectors import marker_attributions, ngram_attributions
from fedmental.training.components import build_model

log = logging.getLogger(__name__)

TOP_WORDS, LEAST_USERS = 50, 5
NOTICE = (
    "This is computed from private text, and is outside any differential privacy guarantee. "
    f"Words that fewer than {LEAST_USERS} of the explained users wrote are withheld."
)
# How each kind of features is explained, and for how many users unless told.
_METHODS = {
    "ngrams": (ngram_attributions, 1000),
    "markers": (marker_attributions, 1000),
    "tokens": (encoder_attributions, 100),
    "embeddings": (encoder_attributions, 100),
}


def explain(
    run: PathLike,
    overrides: Overrides = (),
    *,
    liwc: PathLike | None = None,
    users: int | None = None,
) -> dict[str, Any]:
    """Find the words or answers behind a run's model, and write `explanation.json`.

    Returns what that file holds. Test users are explained first, and then others, up to `users`.
    `liwc` is a LIWC dictionary to take word categories from, in place of Empath's.
    """
    # Attributions are computed on the CPU, wherever the run trained.
    on_cpu = ["--trainer.device=cpu", "--trainer.processes=1"]
    given = as_arguments(with_tables_saved(overrides))
    finished, config = read_run(run), stored_config(run, [*given, *on_cpu])
    finished.check_joint()
    if config.task != "posts":
        if liwc is not None or users is not None:
            log.warning("--liwc and --users do nothing: a survey's explanation reads no data.")
        weights = answer_weights(finished, config)
        write_extra(Path(run), EXPLANATION, weights)
        return weights
    if config.features.class_path:
        raise InputError(
            f"{run}: its features are {config.features.class_path}'s, which cannot be traced back "
            "to words. Give a run with one of FedMental's own --features.kind."
        )
    if config.features.kind not in _METHODS:
        raise InputError(
            f"{run}: a model of sequences is not explained. Give a run whose --features.kind is "
            f"one of: {', '.join(_METHODS)}."
        )
    if users is not None and users < LEAST_USERS:
        raise InputError(f"--users is {users}; it must be {LEAST_USERS} or more.")
    lexicon = empath_lexicon() if liwc is None else liwc_lexicon(Path(liwc))
    corpus = load_corpus(config.data)
    finished.check_data(corpus.checksum)
    split = split_users(corpus, config.data, config.seed, config.sites).without_silent()
    method, most = _METHODS[config.features.kind]
    chosen = [*split.test, *split.validation, *split.train][: users or most]
    with as_trained(finished.folder, config):
        offered = feature_arguments(config)
        model = build_model(config, offered | {"num_classes": len(corpus.classes)})
        read_model(run, model, config)
        model.eval().requires_grad_(False)

        words: dict[str, Any] = {}
        markers: dict[str, Any] = {}
        writers, errors = Counter[str](), []
        for one in tqdm(
            method(model, chosen, config), "Explaining", len(chosen), delay=5, leave=False
        ):
            for totals, own in ((words, one.words), (markers, one.markers)):
                for name, push in own.items():
                    totals[name] = totals.get(name, 0) + push.numpy() / len(chosen)
            writers.update(one.words.keys())
            errors.append(one.error)
    shown = {word: push for word, push in words.items() if writers[word] >= LEAST_USERS}
    found = {
        "format": 1,
        "notice": NOTICE,
        "users": len(chosen),
        "lexicon": lexicon.name,
        "withheld_words": len(words) - len(shown),
        "mean_error": float(torch.tensor(errors).mean()),
        "largest_error": max(errors),
        "classes": {
            name: _top({word: float(push[at]) for word, push in shown.items()}, writers, lexicon)
            | {"markers": {marker: float(push[at]) for marker, push in markers.items()}}
            # A report shows the last class, which is to be one at risk.
            for at, name in sorted(enumerate(corpus.classes), key=lambda c: c[1] in corpus.at_risk)
        },
    }
    write_extra(Path(run), EXPLANATION, found)
    return found


def _top(pushes: dict[str, float], writers: Counter[str], lexicon: Lexicon) -> dict[str, Any]:
    top = sorted((word for word in pushes if pushes[word] > 0), key=lambda w: (-pushes[w], w))
    kinds = {word: lexicon.categories(word) for word in top[:TOP_WORDS]}

    def share(wanted: set[str]) -> float:
        return sum(not wanted.isdisjoint(own) for own in kinds.values()) / max(len(kinds), 1)

    return {
        "words": [
            {"word": word, "attribution": pushes[word], "users": writers[word], "categories": own}
            for word, own in kinds.items()
        ],
        "categories": dict(Counter(name for own in kinds.values() for name in own).most_common()),
        "health_share": share(HEALTH),
        "emotion_share": share(EMOTION),
    }
