import stat
from pathlib import Path

import pytest
import torch

from fedmental import InputError
from fedmental.config.settings import FeatureSettings, TrainerSettings
from fedmental.data.corpus import User
from fedmental.features import embeddings
from fedmental.features.ngrams import hash_ngrams
from fedmental.features.tokens import tokenize
from tests.support import save_tiny_encoder


def user(*posts):
    return User("made-up", "id", posts)


def tokens(encoder, *users, **options):
    return tokenize(
        users, FeatureSettings("tokens", encoder=encoder, **{"chunk_tokens": 8} | options)
    )


def test_ngrams_on_paper():
    # "i" twice; "am", "sad" and "i am" once. No pair spans two posts.
    (row,) = hash_ngrams([user("I am", "I", "sad")], FeatureSettings(count_power=0.5)).take([0])
    expected = torch.tensor([1, 1, 1, 2**0.5]) / 5**0.5
    torch.testing.assert_close(row[row > 0].sort().values, expected)


def test_a_users_ngrams_do_not_depend_on_anyone_else():
    alone = hash_ngrams([user("a b")], FeatureSettings()).take([0])
    among = hash_ngrams([user("a c c"), user("a b"), user("")], FeatureSettings()).take([1, 2])
    assert torch.equal(alone[0], among[0])
    assert not among[1].any()


def test_chunks_keep_every_token_and_truncation_the_first(tiny_encoder, caplog):
    history = user("a b c d e f g h", "i j k l m n")
    letters = [list(range(5, 11)), list(range(11, 17)), [17, 18]]
    (chunks,) = tokens(tiny_encoder, history, max_chunks=None).chunks
    assert [chunk.tolist() for chunk in chunks] == [[0, *ids, 2] for ids in letters]
    with caplog.at_level("INFO", "fedmental"):
        batch = tokens(tiny_encoder, history, user("a")).take([0, 1])
    assert batch["input_ids"].tolist() == [[[0, *letters[0], 2]], [[0, 5, 2, 1, 1, 1, 1, 1]]]
    assert batch["attention_mask"].sum(dim=(1, 2)).tolist() == [8, 3]
    assert "1 of 2 histories were cut" in caplog.text


def test_an_encoder_that_cannot_read_the_chunks_is_refused(tiny_encoder, tmp_path):
    with pytest.raises(InputError, match="at most 64 tokens"):
        tokens(tiny_encoder, user("a"), chunk_tokens=65)
    (tmp_path / "config.json").write_bytes(Path(tiny_encoder, "config.json").read_bytes())
    with pytest.raises(InputError, match="tokenizer"):
        tokens(str(tmp_path), user("a"))


def test_embeddings_are_cached_privately_by_text_and_weights(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDMENTAL_CACHE", str(tmp_path / "cache"))
    calls, pooled_states = [], embeddings.pooled_states
    monkeypatch.setattr(
        embeddings, "pooled_states", lambda *a, **k: calls.append(1) or pooled_states(*a, **k)
    )

    def embed(encoder, *texts):
        return embeddings.embed(tokens(encoder, *map(user, texts)), TrainerSettings()).vectors

    first = embed(tiny_encoder, "a b", "c")
    assert torch.equal(embed(tiny_encoder, "c", "a b", "d")[:2], first.flip(0))
    assert len(calls) == 3
    assert not torch.equal(
        embed(save_tiny_encoder(tmp_path / "other", "roberta"), "a b"), first[:1]
    )
    cached = (tmp_path / "cache").rglob("*")
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in cached} == {0}
