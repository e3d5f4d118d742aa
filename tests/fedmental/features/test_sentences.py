from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer

from fedmental.config.parsing import load_config
from fedmental.data.corpus import User
from fedmental.features.ngrams import ngrams_of
from fedmental.features.self_report import sentence_features
from fedmental.features.sentences import SentenceEncoder, sentences_of
from tests.support import read_csv, write_csv

TEXTS = ["i am low.", "you are not.", "a much longer sentence follows here.", "so am i."]


def config_of(encoder, **features):
    options = {f"features.{name}": value for name, value in features.items()}
    return load_config("posts/linear", {"features.encoder": encoder} | options)


def embedded(config, histories):
    return list(SentenceEncoder(config.features, config.trainer).embed(histories))


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.text("ab .!\n", max_size=300), max_size=4))
def test_splitting_keeps_every_word_and_bounds_each_sentence(posts):
    sentences = sentences_of(posts)
    assert " ".join(sentences).split() == " ".join(posts).split()
    assert max(len(one.split()) for one in sentences) <= 60


@pytest.mark.parametrize(("int8", "least"), [(False, 0.9999), (True, 0.98)])
def test_vectors_are_the_token_means_of_transformers(tiny_encoder, int8, least):
    (found,) = embedded(config_of(tiny_encoder, int8=int8, layers=[0]), [TEXTS])
    model, tokenizer = (kind.from_pretrained(tiny_encoder) for kind in (AutoModel, AutoTokenizer))
    for text, own in zip(TEXTS, found, strict=True):
        states = model.eval()(**tokenizer(text, return_tensors="pt"), output_hidden_states=True)
        means = torch.stack([states.hidden_states[at][0].mean(dim=0) for at in (0, -1)])
        assert torch.cosine_similarity(means, torch.tensor(own).float()).min() > least


def test_nobody_moves_another_persons_vectors(tiny_encoder, tmp_path, monkeypatch):
    found = []
    for at, others in enumerate(([], [["z" * 40, "so am u.", "i am lox."]])):
        monkeypatch.setenv("FEDMENTAL_CACHE", str(tmp_path / str(at)))
        found.append(embedded(config_of(tiny_encoder), [TEXTS, *others])[0])
    np.testing.assert_array_equal(*found)


def test_only_sentences_about_oneself_are_self_report(tiny_encoder):
    users = [User("", "", (post,)) for post in ("i have the blues", "you have the blues")]
    config = config_of(tiny_encoder)
    # A random encoder's cosines are stretched so far that their rounding would show.
    features = replace(config.features, standard_cosines=False)
    own, other = sentence_features(users, ["i have the blues"], features, config.trainer)[:, 0]
    assert [own, other] == pytest.approx([(1 - 0.2) / 0.15, -0.2 / 0.15], abs=0.01)


def test_a_script_without_spaces_is_read_by_character(small_run, tmp_path):
    assert ngrams_of(User("", "", ("ok\u5931\u7720",)), 1, True) == ["ok", "\u5931", "\u7720"]
    generator = np.random.default_rng(0)
    rows = [["text", "label"]]
    for at in range(300):
        filler = "".join(map(chr, generator.integers(0x4E00, 0x4E40, 12)))
        rows.append([filler[:5] + "\u5931\u7720" * (at % 2) + filler[5:], at % 2])
    options = {"data.path": write_csv(tmp_path / "posts.csv", rows), "data.row_per_user": True}
    out, result = small_run(
        "posts/centralized", options | {"features.buckets": 4096, "trainer.epochs": 60}
    )
    assert result["test"]["macro_f1"] > 0.95
    assert len(read_csv(out / "predictions.csv")) == result["counts"]["test"]


def test_a_run_that_is_still_improving_says_so(small_run, caplog):
    small_run("posts/linear", {"features.encoder": None, "stopping.monitor": "loss"})
    assert "has not converged" in caplog.text
