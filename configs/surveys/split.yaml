# fedmental run surveys/split --data.path survey.csv --split.labels server
base: surveys/lora
setting: split
model:
  class_path: lightning_modules.SplitLanguageModel
  init_args: {learning_rate: 1.0e-3, client_learning_rate: 1.0e-4, linear_decay: true}
