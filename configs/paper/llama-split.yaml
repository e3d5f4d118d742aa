# fedmental run paper/llama-split --data.path survey.csv --trainer.device cuda
base: paper/llama-lora
setting: split
model:
  class_path: lightning_modules.SplitLanguageModel
  init_args: {lora_rank: 16, lora_alpha: 32, learning_rate: 2.0e-4, weights: bfloat16, gradient_checkpointing: true}
trainer: {batch_size: 8}
split: {labels: server}
