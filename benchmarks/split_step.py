"""A split LoRA step and an evaluation, beside plain transformers and peft on the same batches.

python -m benchmarks.split_step survey.csv [more.csv ...]
"""

import sys
from typing import Any

import peft
import torch
from transformers import AutoModelForCausalLM

from benchmarks.measuring import timed
from fedmental.config.parsing import load_config
from fedmental.metrics.anls import canonical
from fedmental.metrics.answering import generate_answers
from fedmental.runs.task import LocalTask
from fedmental.training.state import trainable
from fedmental.training.trainers import quiet_lightning, quiet_trainer
from lightning_modules.trunk import PROJECTIONS

SAMPLES = 16


def plain_steps(model: Any, batches: list[Any]) -> None:
    """Take an SGD step on each batch with plain transformers and peft."""
    optimizer = torch.optim.SGD(trainable(model), 1e-3)
    for inputs, labels in batches:
        logits = model(inputs["input_ids"], attention_mask=inputs["segments"] > 0).logits
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()


def plain_answers(model: Any, prompts: Any) -> list[str]:
    """Generate an answer to each prompt with plain transformers."""
    width = max(map(len, prompts.tokens))
    ids = torch.tensor([[-1] * (width - len(row)) + row for row in prompts.tokens])
    ends = {"eos_token_id": list(prompts.chat.stop_ids), "pad_token_id": min(prompts.chat.stop_ids)}
    made = model.generate(ids.clamp(min=0), attention_mask=ids >= 0, max_new_tokens=3, **ends)
    return [
        canonical(prompts.chat.decode(row[width:]), sample.topic.answers)
        for row, sample in zip(made, prompts.samples, strict=True)
    ]


def compare(path: str) -> str:
    """Check that both give the same answers and adapters, and say how much quicker ours is."""
    options = {"data.path": path, "data.train_samples": SAMPLES, "shards.clients": 1}
    # A trained model's answers are this short.
    config = load_config("surveys/split", options | {"prompts.max_new_tokens": 3})
    task = LocalTask(config)
    shards = task.train
    ours: Any = task.model
    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules=list(PROJECTIONS))
    whole = AutoModelForCausalLM.from_pretrained(str(config.prompts.model), dtype=torch.float32)
    plain = peft.get_peft_model(whole, lora)
    for our, their in zip(trainable(ours.trunk), trainable(plain), strict=True):
        their.data.copy_(our)

    for _ in range(2):  # The first warms up.
        answers, answering = timed(generate_answers, ours, shards.inputs, config)
        expected, plain_answering = timed(plain_answers, plain, shards.inputs)
    assert answers == expected

    # With SGD, and the client's part held still, both must end with the same adapters.
    batches, parts = shards.local_batches(0, 0), (ours.trunk, *ours.copies)
    ours.linear_decay = False
    ours.configure_optimizers = lambda: [
        torch.optim.SGD(trainable(part), rate) for part, rate in zip(parts, (1e-3, 0), strict=True)
    ]
    turns: Any = [(*batch, 0) for batch in batches]
    loader: Any = torch.utils.data.DataLoader(turns, batch_size=None, collate_fn=tuple)
    with quiet_lightning():
        _, training = timed(quiet_trainer(config.trainer, 1, []).fit, ours, loader)
    _, plain_training = timed(plain_steps, plain, batches)
    torch.testing.assert_close(trainable(parts[0]), trainable(plain), atol=1e-6, rtol=0)
    return f"step {plain_training / training:.2f}x, evaluation {plain_answering / answering:.2f}x"


if __name__ == "__main__":
    for survey in sys.argv[1:]:
        print(f"{survey}: {compare(survey)}", flush=True)
