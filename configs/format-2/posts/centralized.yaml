# fedmental run posts/centralized --data.path posts.csv
# Large batches keep the validation loss smooth, so a few dozen users can pick the best epoch.
setting: centralized
model:
  class_path: lightning_modules.LinearClassifier
  init_args: {optimizer: sgd, learning_rate: 1.5}
trainer: {epochs: 200, batch_size: 512}
stopping: {monitor: loss, patience: 40}
