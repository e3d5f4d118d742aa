"""A featuriser from outside the packages."""

import json
import zlib
from dataclasses import replace

import numpy as np
import pytest

import fedmental
from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.config.settings import FeatureSettings
from fedmental.data.corpus import User
from fedmental.features.featurisers import own_vectors
from fedmental.features.posts import feature_arguments, featurise
from tests.support import made_up_posts, read_csv, write_csv

PEOPLE = [["secret one"], ["secret two", "three"], ["four"]]
KNOWN = {}


class Words:
    def __init__(self, buckets=64):
        self.num_features = buckets

    def __call__(self, texts):
        counts = np.zeros(self.num_features)
        for word in " ".join(texts).split():
            counts[self.place(word) % self.num_features] += 1
        return counts

    def place(self, word):
        return zlib.crc32(word.encode())


class Memoising(Words):
    def place(self, word):
        return KNOWN.setdefault(("memo", word), super().place(word))


class Growing(Words):
    def __init__(self):
        super().__init__()
        self.known = {}

    def place(self, word):
        return self.known.setdefault(word, len(self.known))


class GrowingInTheClass(Words):
    known = {}

    def place(self, word):
        return self.known.setdefault(word, len(self.known))


class GrowingInTheModule(Words):
    def place(self, word):
        return KNOWN.setdefault(word, len(KNOWN))


class PythonsHash(Words):
    def place(self, word):
        return hash(word)


class Faulty:
    num_features = 2

    def __init__(self, fault):
        self.fault = fault

    def __call__(self, texts):
        if self.fault == "raises":
            raise KeyError(texts[0])
        return {"shape": [1], "nan": [0, np.nan], "large": [0, 1e300], "text": texts}[self.fault]


class Lines(Words):
    def __call__(self, texts):
        assert all(": " in line and "\n" not in line for line in texts)
        return super().__call__([line.replace(" ", "_") for line in texts])


def vectors(name, **arguments):
    settings = FeatureSettings(class_path=f"{__name__}.{name}", init_args=arguments)
    return own_vectors(PEOPLE, settings)


@pytest.mark.parametrize(
    "name", ["Growing", "GrowingInTheClass", "GrowingInTheModule", "PythonsHash"]
)
def test_state_across_people_is_refused_every_time(name):
    for _ in range(2):
        with pytest.raises(InputError, match="two different vectors"):
            vectors(name)


def test_a_memo_is_no_state():
    assert vectors("Memoising").equal(vectors("Words"))
    assert "hash" not in globals()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raises", r"KeyError at test_featurisers.py, line \d+"),
        ("shape", r"the shape \(1,\)"),
        ("nan", "NaN"),
        ("large", "too large"),
        ("text", "no array of numbers"),
    ],
)
def test_a_fault_quotes_nobody(fault, cause):
    with pytest.raises(InputError, match=cause) as caught:
        vectors("Faulty", fault=fault)
    assert "secret" not in str(caught.value)


def test_posts_from_run_to_report(small_run, tmp_path):
    path = write_csv(tmp_path / "posts.csv", made_up_posts(80))
    own = {"features.class_path": Words, "features.init_args": {"buckets": 200}}
    out, result = small_run("posts/fedavg", own | {"data.path": path})
    assert (result["test"]["accuracy"], result["constant"]["macro_recall"]) == (1, 0.5)
    predictions = [row["prediction"] for row in fedmental.predict(out, path)]
    assert predictions == result["classes"] * 40
    with pytest.raises(InputError, match="cannot be traced back"):
        fedmental.explain(out)


@pytest.mark.slow
def test_a_private_run_is_audited(small_run):
    out, _ = small_run("posts/dp", {"features.class_path": Words, "federation.rounds": 2})
    fedmental.audit(out)
    fedmental.report(out)
    assert 0 < json.loads((out / "audit.json").read_text())["sensitivity_ratio"] < 1.001


@pytest.mark.parametrize("setting", ["centralized", "federated"])
def test_surveys_are_answered_among_their_own_answers(survey_run, setting):
    own = {"features.class_path": Lines, "model": "LinearClassifier", "prompts.model": None}
    short = {"setting": setting, "trainer.epochs": 2, "federation.rounds": 2}
    out, result = survey_run("surveys/ft-transformer", own | short)
    assert result["test"]["not_allowed"] == 0
    assert all(row["prediction"] for row in read_csv(out / "predictions.csv"))


def test_features_know_their_arguments_without_a_user(tiny_encoder):
    config = load_config("posts/fedavg")
    encoder = {"encoder": tiny_encoder, "chunk_tokens": 32}
    for options in (
        {"kind": "ngrams", "buckets": 8},
        {"kind": "markers", "projection": 3},
        {"kind": "markers", "projection": 99, **encoder},
        {"kind": "tokens", **encoder},
        {"kind": "embeddings", **encoder},
        {"class_path": f"{__name__}.Words"},
    ):
        own = replace(config, features=FeatureSettings(**options))
        assert feature_arguments(own) == featurise([User("", "", ("a b",))], own).model_arguments
