# fedmental run paper/llama-zero-shot --data.path survey.csv --trainer.device cuda
base: paper/llama-lora
setting: prompted
model:
  init_args: {lora_rank: 0}
