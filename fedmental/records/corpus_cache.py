"""Keep a large corpus as it was cleaned, by its files' content and the options that read it."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO

from fedmental.cache import cache_root, cached
from fedmental.config.settings import DataSettings
from fedmental.records.corpus import Corpus, Notes, User
from fedmental.records.paths import content_digest, data_paths, files_in

log = logging.getLogger(__name__)

LEAST_BYTES = 16 * 2**20  # A smaller corpus reads in seconds, and is not worth a copy of its text.


def cached_corpus(settings: DataSettings, read: Callable[[DataSettings], Corpus]) -> Corpus:
    if settings.reader:  # Nothing here could tell when its code, or what that reads, has changed.
        return read(settings)
    paths = data_paths(settings) if settings.path is not None else []
    if sum(file.stat().st_size for file in files_in(paths)) < LEAST_BYTES:
        return read(settings)
    # The readers' own code too, so that no upgrade is served an older one's reading.
    content = content_digest([*paths, *sorted(Path(__file__).parent.glob("*.py"))])
    options = replace(settings, train_samples=None, test_samples=None)
    key = hashlib.sha256(repr((content, options)).encode())

    def read_afresh() -> Corpus:
        corpus = read(settings)
        log.info("A cleaned copy of the posts is cached in %s.", cache_root() / "corpora")
        return corpus

    return cached(f"corpora/{key.hexdigest()}", read_afresh, _dump, _load)


def _dump(file: IO[bytes], corpus: Corpus) -> None:
    head = [corpus.classes, corpus.at_risk, corpus.sources, vars(corpus.notes)]
    for line in (head, *(list(vars(user).values()) for user in corpus.users)):
        file.write(json.dumps(line).encode() + b"\n")


def _load(file: IO[bytes]) -> Corpus:
    lines = map(json.loads, file)
    classes, at_risk, sources, noted = next(lines)
    users = tuple(User(source, id, tuple(posts), *rest) for source, id, posts, *rest in lines)
    notes = Notes(Counter(noted["dropped"]), noted["warnings"])
    return Corpus(users, tuple(classes), tuple(at_risk), sources, notes, synthetic=False)
