"""Embed a corpus's sentences, beside sentence-transformers' `encode` with its defaults.

pip install sentence-transformers
python -m benchmarks.embedding PATH [--users 40]
"""

import argparse
import os
import tempfile
from unittest import mock

import numpy as np
from sentence_transformers import SentenceTransformer

from benchmarks.measuring import timed
from fedmental.config.parsing import load_config
from fedmental.data.posts.loading import load_corpus
from fedmental.features.sentences import SentenceEncoder, sentences_of
from fedmental.system.cache import CACHE_VARIABLE


def main() -> None:
    """Print each way's speed as a multiple of the peer's, and its cosines to the peer's vectors."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--users", type=int, default=40)
    options = parser.parse_args()
    config = load_config("posts/dp", {"data.path": options.path})
    histories = [
        sentences_of(user.posts) for user in load_corpus(config.data).users[: options.users]
    ]
    peer = SentenceTransformer(config.features.encoder, device="cpu")
    expected, peers_seconds = timed(peer.encode, [one for own in histories for one in own])
    print(f"sentence-transformers: {len(expected):,} sentences in {peers_seconds:.1f} s")
    for name, int8 in (("8-bit integers", True), ("float32", False)):
        features = load_config("posts/dp", {"features.int8": int8}).features
        encoder = SentenceEncoder(features, config.trainer)
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.dict(os.environ, {CACHE_VARIABLE: folder}),
        ):
            found, seconds = timed(list, encoder.embed(histories))
        cosines = (np.concatenate(found)[:, -1] * expected).sum(axis=1)
        print(
            f"{name}: {peers_seconds / seconds:.2f}x, cosine {cosines.mean():.4f} (least "
            f"{cosines.min():.3f})"
        )


if __name__ == "__main__":
    main()
