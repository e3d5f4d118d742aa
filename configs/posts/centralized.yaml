# fedmental run posts/centralized --data.path posts.csv
# Large batches keep the validation loss smooth, so a few dozen users can pick the best epoch.
setting: centralized
features: {count_power: 0.5, common_weight: 0.35, phrase_weight: 0.4}
model:
  class_path: lightning_modules.LinearClassifier
  init_args: {optimizer: sgd, learning_rate: 2.0}
trainer: {epochs: 600, batch_size: 512}
stopping: {monitor: loss, patience: 40}
