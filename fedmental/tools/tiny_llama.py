"""A tiny, randomly initialised LLaMA, so that the demo and the tests need no download."""

from typing import Any

import torch

from fedmental.config.settings import DataSettings, PathLike
from fedmental.config.surveys import SYSTEM_PROMPT
from fedmental.data.surveys.loading import load_surveys

_START, _END = "<|start|>", "<|end|>"
_TEMPLATE = (
    "{% for turn in messages %}<|start|>{{ turn.role }}\n{{ turn.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def save_tiny_llama(folder: PathLike, kind: str = "llama", **shape: Any) -> str:
    """Save a tiny random model and its tokenizer in `folder`, and return that path.

    The tokenizer is trained on the synthetic surveys, and spells out any other word. `shape`
    overrides the model's sizes.
    """
    import transformers
    from tokenizers import ByteLevelBPETokenizer

    texts = [f"system\n{SYSTEM_PROMPT}\nuser\nassistant"] * 2
    for survey in load_surveys(DataSettings(synthetic_users=50)).surveys:
        for sample in survey.samples(survey.respondents):
            texts += [sample.instruction, sample.input(set()), str(sample.output)]
    byte_pairs = ByteLevelBPETokenizer()
    byte_pairs.train_from_iterator(texts, 600, special_tokens=[_START, _END], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_pairs._tokenizer,
        eos_token=_END,
        pad_token=_END,
        chat_template=_TEMPLATE,
    )
    sizes = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "initializer_range": 0.15,  # The head stays frozen, and must be able to single out a token.
        "tie_word_embeddings": True,
    }
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **(sizes | shape))
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
