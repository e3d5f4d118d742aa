format: 1
name: posts/dp
setting: federated
seed: 0
data:
  path: null
  user_column: null
  text_column: null
  label_column: null
  row_per_user: false
  sheet: null
  encoding: utf-8-sig
  classes: auto
  at_risk: null
  clean: true
  remove_disclosures: false
  train_samples: null
  test_samples: null
  synthetic_users: 60
features:
  kind: ngrams
  buckets: 32
  longest_ngram: 1
  count_power: 1.0
  encoder: null
  chunk_tokens: 512
  max_chunks: 1
model:
  class_path: lightning_modules.LinearClassifier
  init_args:
    learning_rate: 1.0
    optimizer: sgd
    weight_decay: 0.0
trainer:
  epochs: 200
  batch_size: 512
  device: cpu
  precision: 32-true
stopping:
  monitor: none
  patience: null
federation:
  rounds: 3
  fraction: 1.0
  local_epochs: 1
  weighting: equal
  max_failed_share: 0.1
  nodes: 2
  runtime: in-process
  client_loop: auto
strategy:
  class_path: strategies.FedAvg
  init_args:
    server_learning_rate: 1.0
privacy:
  epsilon: 1.0
  delta: 1.0e-05
  trust: central
  clip_norm: 1.0
  noise: seeded
  noise_decay: 0.0
wandb:
  mode: disabled
  project: fedmental
