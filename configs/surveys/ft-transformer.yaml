# fedmental run surveys/ft-transformer --data.path survey.csv
base: surveys/lora
data: {train_samples: null, validation_samples: null, test_samples: null}
features: {kind: columns}
prompts: {model: null}
model:
  class_path: lightning_modules.TabularClassifier
  init_args: {layers: 2, width: 32, learning_rate: 2.0e-3}
trainer: {epochs: 30, batch_size: 32}
