"""Helpers that several test files share. All text in the tests is made up."""

import csv
import socket
import string
from pathlib import Path

import torch
from safetensors.torch import load_file

from fedmental.config.parsing import load_config
from fedmental.data.surveys.loading import load_surveys
from fedmental.features.prepared import split_surveys
from fedmental.features.surveys import survey_featuriser

ROOT = Path(__file__).parent.parent


def write_csv(path, rows, **format):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **format).writerows(rows)
    return path


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def made_up_posts(users=40, labels=("control", "depression"), prefix="person"):
    """A header and two posts a user. The second word of each post gives the class away."""
    rows = [["user_id", "text", "label"]]
    for number in range(users):
        kind = number % len(labels)
        for ending in ("quokka", "zeppelin"):
            text = f"{ending} {string.ascii_lowercase[kind] * 3} x{prefix}{number}"
            rows.append([f"{prefix}{number:03d}", text, labels[kind]])
    return rows


def saved_weights(folder):
    return load_file(folder / "model.safetensors")


def assert_same_model(first, second, atol=1e-6):
    torch.testing.assert_close(saved_weights(first), saved_weights(second), rtol=0, atol=atol)


def save_tiny_encoder(folder, architecture):
    """A randomly initialised encoder with a window of 64 tokens, each a letter."""
    import transformers

    pieces = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    vocabulary = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *pieces]
    tokenizer = transformers.BertTokenizer(
        vocab={piece: number for number, piece in enumerate(vocabulary)}, model_max_length=64
    )
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    if architecture == "distilbert":
        sizes = {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 32}
    else:
        sizes["intermediate_size"] = 32
    if architecture == "longformer":
        sizes["attention_window"] = 8
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=len(vocabulary),
        max_position_embeddings=72,
        pad_token_id=1,
        **sizes,
    )
    torch.manual_seed(0)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def survey_prompts(model, overrides=None, config="surveys/split"):
    """Training prompts on the synthetic surveys."""
    small = {"prompts.model": model, "data.train_samples": 24, "shards.clients": 1}
    config = load_config(config, small | (overrides or {}))
    train = split_surveys(load_surveys(config.data), config).train
    return survey_featuriser([], train, config)(train)


def llama_3b_shape():
    """Llama-3.2-3B's published sizes."""
    import transformers

    return transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=3072,
        intermediate_size=8192,
        num_hidden_layers=28,
        num_attention_heads=24,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    )


def encoder_options(encoder, max_chunks=2):
    return {
        "features.encoder": encoder,
        "features.chunk_tokens": 32,
        "features.max_chunks": max_chunks,
    }
