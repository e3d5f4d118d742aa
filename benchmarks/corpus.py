"""Read, clean and hash a synthetic corpus of the size of the paper's: 5,700 users of 7,000 words.

python -m benchmarks.corpus
"""

import csv
import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import alone, timed
from fedmental.system.cache import CACHE_VARIABLE

USERS, POSTS, WORDS = 5700, 500, 14
_COMMON = "I the to a and you my it is of don't I'm @friend RT http://example.org/x 42 that's so"


def write_tweets(path: Path) -> None:
    """Write the synthetic corpus, whose words follow Zipf's law."""
    generator = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    made_up = ["".join(generator.choice(letters, 3 + n % 6)) for n in range(50_000)]
    words = np.array([*_COMMON.split(), *made_up], dtype=object)
    zipf = np.cumsum(1 / np.arange(3, len(words) + 3))
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["user_id", "text", "label"])
        for user in range(USERS):
            posts = words[np.searchsorted(zipf, zipf[-1] * generator.random((POSTS, WORDS)))]
            writer.writerows([f"user{user}", " ".join(post), user % 2] for post in posts)


def featurise(path: Path) -> float:
    """Read and hash the corpus, and return the seconds that it took without imports."""
    from fedmental.config.parsing import load_config
    from fedmental.data.posts.loading import load_corpus
    from fedmental.features.ngrams import hash_ngrams

    config = load_config("posts/fedavg", {"data.path": path})
    return timed(lambda: hash_ngrams(load_corpus(config.data).users, config.features))[1]


def main() -> None:
    """Print the time and peak memory of a first run and of a cached one."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ[CACHE_VARIABLE] = folder
        write_tweets(path := Path(folder, "tweets.csv"))
        for state in ("First", "Cached"):
            seconds, peak = alone(featurise, path)
            print(f"{state}: {seconds:.1f} s, {peak:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
