# fedmental run paper/llama-lora --data.path survey.csv --trainer.device cuda
# The split learning paper's settings. The other llama- configs build on this one.
# The model is gated: ask for access on its Hugging Face page, then run `hf auth login`.
setting: centralized
data:
  {train_samples: 2000, validation_samples: 200, test_samples: 500, split: paper, partition: stratified,
    duplicates: drop, hide_outcomes: false, hide_own_items: false}
decision: {rule: likeliest, calibrate: false}
features: {kind: prompts}
prompts: {model: meta-llama/Llama-3.2-3B-Instruct, max_tokens: 1024}
model:
  class_path: lightning_modules.LoraLanguageModel
  init_args: {lora_rank: 16, lora_alpha: 32, learning_rate: 2.0e-4, weights: bfloat16, gradient_checkpointing: true}
trainer: {epochs: 3, batch_size: 32, precision: bf16-mixed}
stopping: {monitor: none}
# The paper gives 3 local epochs and no number of rounds.
federation: {rounds: 1, fraction: 1.0, local_epochs: 3, weighting: examples}
shards: {clients: 10}
