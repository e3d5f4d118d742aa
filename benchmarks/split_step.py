"""A split LoRA step and an evaluation, beside plain transformers and peft on the same batches.

python -m benchmarks.split_step [--device cuda] [--shape meta-llama/Llama-3.2-3B-Instruct] [FILE]...

With no file it reads the synthetic surveys. A shape has random weights and downloads nothing. It
also gives the hours that each paper-survey study would train for, at the rate that it measures.
"""

import argparse
import tempfile
from statistics import fmean
from typing import Any

import peft
import torch
from lightning.fabric.utilities import move_data_to_device
from transformers import AutoModelForCausalLM

from benchmarks.measuring import settings_of, timed
from benchmarks.shapes import shape_of
from fedmental.config.parsing import load_config
from fedmental.metrics.anls import canonical
from fedmental.metrics.answering import generate_answers
from fedmental.runs.task import LocalTask
from fedmental.tools.tiny_llama import save_tiny_llama
from fedmental.training.state import trainable
from fedmental.training.trainers import quiet_lightning, quiet_trainer
from lightning_modules.trunk import PROJECTIONS

SAMPLES = 16


def plain_steps(model: Any, batches: list[Any]) -> None:
    """Take an SGD step on each batch with plain transformers and peft."""
    optimizer = torch.optim.SGD(trainable(model), 1e-3)
    for inputs, labels in move_data_to_device(batches, model.device):
        logits = model(inputs["input_ids"], attention_mask=inputs["segments"] > 0).logits
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()


def plain_answers(model: Any, prompts: Any) -> list[str]:
    """Generate an answer to each prompt with plain transformers."""
    width = max(map(len, prompts.tokens))
    ids = torch.tensor([[-1] * (width - len(row)) + row for row in prompts.tokens])
    ids = ids.to(model.device)
    ends = {"eos_token_id": list(prompts.chat.stop_ids), "pad_token_id": min(prompts.chat.stop_ids)}
    made = model.generate(ids.clamp(min=0), attention_mask=ids >= 0, max_new_tokens=3, **ends)
    return [
        canonical(prompts.chat.decode(row[width:]), sample.topic.answers)
        for row, sample in zip(made, prompts.samples, strict=True)
    ]


def compare(options: dict[str, Any]) -> float:
    """Check that both give the same answers and adapters, and print how much quicker ours is.

    Returns our seconds for one training sample.
    """
    options = options | {"data.train_samples": SAMPLES, "shards.clients": 1}
    # A trained model's answers are this short.
    config = load_config("surveys/split", options | {"prompts.max_new_tokens": 3})
    task = LocalTask(config)
    shards = task.train
    ours: Any = task.model
    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules=list(PROJECTIONS))
    whole = AutoModelForCausalLM.from_pretrained(str(config.prompts.model), dtype=torch.float32)
    plain = peft.get_peft_model(whole, lora).to(config.trainer.device)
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
    torch.testing.assert_close(
        trainable(parts[0]), trainable(plain), atol=1e-6, rtol=0, check_device=False
    )
    ratios = f"step {plain_training / training:.2f}x, evaluation {plain_answering / answering:.2f}x"
    print(f"{config.data.path or 'synthetic'}: {ratios}", flush=True)
    return training / SAMPLES


def study_hours(study: str, sample: float, shape: Any) -> float:
    """Estimate a study's hours of training, with each model scaled by its arithmetic."""

    def arithmetic(own: Any) -> int:
        widths = 3 * own.intermediate_size + 3 * own.hidden_size
        return own.num_hidden_layers * own.hidden_size * widths

    seconds = 0.0
    for config in settings_of(study):
        if config.features.kind == "prompts" and config.setting != "prompted":
            passes = config.federation.rounds * config.federation.local_epochs
            passes = config.trainer.epochs if config.setting == "centralized" else passes
            scale = arithmetic(shape_of(str(config.prompts.model))) / arithmetic(shape)
            seconds += (config.data.train_samples or 0) * passes * sample * scale
    return seconds / 3600


def main() -> None:
    """Print the ratios for each survey, and the studies' hours."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", default=[None])
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--shape", help="a name in benchmarks/shapes.py (default: the real SmolLM2)"
    )
    given = parser.parse_args()
    name = given.shape or load_config("surveys/split").prompts.model
    shape = shape_of(str(name))
    with tempfile.TemporaryDirectory() as folder:
        if given.shape:
            sizes = {key: one for key, one in shape.to_dict().items() if key != "model_type"}
            name = save_tiny_llama(folder, **sizes)
        options = {"prompts.model": name, "trainer.device": given.device}
        sample = fmean(compare(options | {"data.path": path}) for path in given.paths)
    for study in ("studies/paper-survey-baselines", "studies/paper-survey-grid"):
        print(f"{study}: {study_hours(study, sample, shape):,.1f} hours")


if __name__ == "__main__":
    main()
