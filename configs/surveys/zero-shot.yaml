# fedmental run surveys/zero-shot --data.path survey.csv
base: surveys/lora
setting: prompted
model:
  init_args: {lora_rank: 0}
