# fedmental run paper/ft-transformer --data.path survey.csv --trainer.device cuda
setting: centralized
data:
  {test_samples: 500, split: paper, partition: stratified, duplicates: drop, hide_outcomes: false,
    hide_own_items: false}
features: {kind: columns}
model:
  class_path: lightning_modules.TabularClassifier
  init_args: {layers: 3, learning_rate: 1.0e-4}
trainer: {epochs: 30, batch_size: 256, class_weights: none}
decision: {rule: likeliest, calibrate: false}
stopping: {monitor: macro_f1}
