"""Pool a sentence's token states as its encoder was trained to, by sentence-transformers' files."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from lightning_modules.pretrained import PretrainedError, pretrained_file

_MODES = {"cls_token": "cls", "max_tokens": "max", "lasttoken": "lasttoken", "mean_tokens": "mean"}
_E5 = re.compile(r"\be5-(small|base|large)(?!-instruct)", re.IGNORECASE)


class Pooling(torch.nn.Module):
    """(sentences, tokens, width) -> (sentences, width), for sentences with no padding.

    An encoder that names no pooling, or no encoder, gets the mean. The result is multiplied by the
    number of tokens, so that a long text's chunks can be added up.
    """

    def __init__(self, name: str | None) -> None:
        super().__init__()
        self.mode, self.dense = "mean", torch.nn.Sequential()
        try:
            for module in _read(name, "modules.json") or () if name else ():
                self._add(str(name), module["type"].rpartition(".")[2], module["path"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise PretrainedError(
                f"{name}: a module that its modules.json lists is missing or damaged. Copy the "
                "whole model again."
            ) from error

    def _add(self, name: str, kind: str, folder: str) -> None:
        if kind == "Pooling":
            own = _read(name, f"{folder}/config.json")
            named = [mode for key, mode in _MODES.items() if own.get(f"pooling_mode_{key}")]
            self.mode = named[-1] if named else own.get("pooling_mode", "mean")
        elif kind == "Dense":
            own = _read(name, f"{folder}/config.json")
            if path := pretrained_file(name, f"{folder}/model.safetensors"):
                weights = load_file(path)
            else:
                pickled = pretrained_file(name, f"{folder}/pytorch_model.bin")
                weights = torch.load(str(pickled), "cpu", weights_only=True)
            layer = torch.nn.Linear(
                own["in_features"], own["out_features"], own["bias"], device="meta"
            )
            weights = {key.removeprefix("linear."): one.float() for key, one in weights.items()}
            layer.load_state_dict(weights, assign=True)
            activation = getattr(torch.nn, own["activation_function"].rpartition(".")[2])
            self.dense.extend([layer, activation()])

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        """Return each sentence's vector. A dense layer's output is padded or cut to the width."""
        _, tokens, width = states.shape
        if self.mode == "mean" and not self.dense:
            return states.sum(dim=1)
        others = {"cls": states[:, 0], "lasttoken": states[:, -1], "max": states.amax(dim=1)}
        pooled = self.dense(others.get(self.mode, states.mean(dim=1)))
        return tokens * torch.nn.functional.pad(pooled, (0, width - pooled.shape[1]))


def own_prefix(name: str) -> str:
    """Return the words that an encoder expects before every text. E5's files do not state its."""
    try:
        own = _read(name, "config_sentence_transformers.json")
        return str(own["prompts"][own["default_prompt_name"]])
    except (ValueError, KeyError, TypeError):
        return "query: " if _E5.search(name) else ""


def _read(name: str, file: str) -> Any:
    path = pretrained_file(name, file)
    return path and json.loads(Path(path).read_bytes())
