import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

import fedmental
from fedmental import InputError
from fedmental.config.parsing import load_config
from fedmental.features import pretrained
from fedmental.features.sentences import SentenceEncoder
from lightning_modules.int8 import has_int8

NEW = Path(__file__).parents[2] / "stored" / "format-1" / "new-posts.csv"


def changed(encoder, folder, part=None):
    """Save the encoder again, with another of its three parts."""
    model = AutoModel.from_pretrained(encoder, **{"hidden_act": "relu"} if part == "config" else {})
    if part == "weights":
        model.embeddings.word_embeddings.weight.data[7, 0] += 0.1
    model.save_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    own = {"vocab": tokenizer.get_vocab(), "model_max_length": 64}
    type(tokenizer)(**own, do_lower_case=part != "tokenizer").save_pretrained(folder)
    return str(folder)


def embedded(encoder, text="SAD day"):
    config = load_config("posts/linear", {"features.int8": False})
    features = replace(config.features, encoder=str(encoder))
    return next(SentenceEncoder(features, config.trainer).embed([[text]]))[0, -1]


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny_encoder):
    home = tmp_path_factory.mktemp("encoded")
    options = {"features.encoder": tiny_encoder, "data.synthetic_users": 40, "trainer.epochs": 2}
    options |= {"features.int8": False, "features.max_chunks": 1, "features.chunk_tokens": 16}
    fedmental.run("posts/linear", options | {"features.word_buckets": 0}, out=home / "run")
    fedmental.export(home / "run", out=home / "model", no_guarantee=True)
    return home


@pytest.mark.parametrize("part", ["weights", "tokenizer", "config"])
def test_another_encoder_is_refused_and_shares_no_cache(home, tiny_encoder, tmp_path, part):
    other = changed(tiny_encoder, tmp_path / "other", part)
    with pytest.raises(InputError, match=f"differs in its {part}[.]"):
        fedmental.predict(home / "model", NEW, {"features.encoder": other})
    if part == "weights":
        for command in (fedmental.explain, fedmental.audit):
            with pytest.raises(InputError, match="is not the model"):
                command(home / "run", {"features.encoder": other})
    assert not np.array_equal(embedded(tiny_encoder, "SAD cat"), embedded(other, "SAD cat"))


def test_tokenizers_that_know_few_words_are_told_apart_by_letter_case(tiny_encoder, tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "heron", "otter"]
    vocabulary = {word: place for place, word in enumerate(words)}
    kind = type(AutoTokenizer.from_pretrained(tiny_encoder))
    hashes = set()
    for lower in (True, False):
        folder = shutil.copytree(tiny_encoder, tmp_path / str(lower))
        kind(vocab=vocabulary, do_lower_case=lower).save_pretrained(folder)
        hashes.add(pretrained.identity_of(str(folder)).tokenizer)
    assert len(hashes) == 2


def test_a_copy_is_accepted_and_runs_in_the_recorded_arithmetic(home, tiny_encoder, tmp_path):
    given = {"features.encoder": changed(tiny_encoder, tmp_path / "copy"), "features.int8": True}
    assert fedmental.predict(home / "model", NEW, given) == fedmental.predict(home / "run", NEW)
    assert tiny_encoder not in (home / "model" / "pretrained.json").read_text()


def test_hashes_are_cached_until_a_file_changes(tiny_encoder, tmp_path, monkeypatch):
    copy = str(shutil.copytree(tiny_encoder, tmp_path / "copy"))
    first = pretrained.identity_of(copy)
    with monkeypatch.context() as patch:
        patch.delattr(pretrained, "_hashes")
        assert pretrained.identity_of(copy) == first
    changed(tiny_encoder, copy, "weights")
    assert pretrained.identity_of(copy).weights != first.weights


def test_pooling_dense_layer_and_prefix_are_the_encoders_own(tiny_encoder, tmp_path):
    folder = shutil.copytree(tiny_encoder, tmp_path / "e5-small")
    activation = {"activation_function": "torch.nn.modules.activation.Tanh"}
    modules = {
        "1_Pooling": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
        "2_Dense": {"in_features": 16, "out_features": 16, "bias": False, **activation},
    }
    for name, content in modules.items():
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(content))
    listed = [{"path": name, "type": f"models.{name[2:]}"} for name in modules]
    (folder / "modules.json").write_text(json.dumps(listed))
    weight = torch.eye(16).roll(1, 0)
    save_file({"linear.weight": weight}, folder / "2_Dense" / "model.safetensors")

    tokens = AutoTokenizer.from_pretrained(folder)("query: SAD day", return_tensors="pt")
    with torch.no_grad():
        expected = (weight @ AutoModel.from_pretrained(folder)(**tokens)[0][0, 0]).tanh()
    assert embedded(folder) == pytest.approx((expected / expected.norm()).numpy(), abs=1e-3)
    with pretrained.following(pretrained.OLDER, {}):
        assert np.array_equal(embedded(folder), embedded(tiny_encoder))


def test_a_run_loads_its_commit_after_the_hub_moves_on(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--lab--encoder"
    (repository / "refs").mkdir(parents=True)

    def publish(commit, part):
        changed(tiny_encoder, repository / "snapshots" / commit, part)
        (repository / "refs" / "main").write_text(commit)

    publish("a" * 40, None)
    options = {"features.encoder": "lab/encoder", "data.synthetic_users": 40, "trainer.epochs": 2}
    options |= {"features.max_chunks": 1, "features.chunk_tokens": 16}
    fedmental.run("posts/linear", options, out=tmp_path / "run")
    record = json.loads((tmp_path / "run" / "pretrained.json").read_text())
    assert record["models"]["features.encoder"]["commit"] == "a" * 40
    assert record["int8"] == has_int8()
    before = fedmental.predict(tmp_path / "run", NEW)
    publish("b" * 40, "weights")
    assert fedmental.predict(tmp_path / "run", NEW) == before
    shutil.rmtree(repository / "snapshots" / ("a" * 40))
    with pytest.raises(InputError, match="a" * 40):
        fedmental.predict(tmp_path / "run", NEW)
