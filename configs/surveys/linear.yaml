# fedmental run surveys/linear --data.path survey.csv
# Logistic regression on one-hot answers, pooled. It is surveys/dp without the noise.
setting: centralized
features: {kind: answers}
model:
  class_path: lightning_modules.CentredClassifier
  init_args: {optimizer: sgd, learning_rate: 2.0}
trainer: {epochs: 300, batch_size: 65536}
stopping: {monitor: loss, patience: 20}
