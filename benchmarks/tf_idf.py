"""Scikit-learn's TF-IDF logistic regression on our splits, tuned on their validation users.

python -m benchmarks.tf_idf PATH [--seeds 20] [--row_per_user]
"""

import argparse
from statistics import fmean

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from fedmental.config.settings import DataSettings
from fedmental.data.posts.loading import load_corpus
from fedmental.data.posts.partition import Split, split_users


def tuned_f1(split: Split) -> float:
    """Return the test macro-F1 of the penalty that is best on validation."""
    sides = split.train, split.validation, split.test
    texts = [[" ".join(user.posts) for user in side] for side in sides]
    labels = [[user.label for user in side] for side in sides]
    words = TfidfVectorizer(min_df=2, sublinear_tf=True, token_pattern=r"\w+").fit(texts[0])
    rows = list(map(words.transform, texts))
    models = [
        LogisticRegression(C=inverse, class_weight="balanced", max_iter=500).fit(rows[0], labels[0])
        for inverse in (0.3, 1, 3, 10)
    ]
    best = max(models, key=lambda one: f1_score(labels[1], one.predict(rows[1]), average="macro"))
    return float(f1_score(labels[2], best.predict(rows[2]), average="macro"))


def main() -> None:
    """Print the mean macro-F1 over the first seeds, and over them all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--row_per_user", action="store_true")
    options = parser.parse_args()
    settings = DataSettings(path=options.path, row_per_user=options.row_per_user)
    corpus = load_corpus(settings)
    scores = [tuned_f1(split_users(corpus, settings, seed)) for seed in range(options.seeds)]
    print(f"TF-IDF: {fmean(scores[:3]):.3f} over 3 seeds, {fmean(scores):.3f} over {len(scores)}")


if __name__ == "__main__":
    main()
