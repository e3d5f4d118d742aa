format: 1
name: posts/dp
setting: federated
seed: 0
data:
  path: null
  user_column: null
  text_column: null
  label_column: null
  group_column: null
  row_per_user: false
  sheet: null
  encoding: utf-8-sig
  classes: auto
  at_risk: null
  exclude_labels: null
  clean: true
  remove_disclosures: false
  train_samples: null
  test_samples: null
  split_keys: null
  synthetic_users: 60
  schema: null
  surveys: null
  outcomes: null
  hide_outcomes: false
  hide_own_items: false
  split: honest
  validation_samples: null
  left_out: null
  test_sets: {}
features:
  kind: markers
  buckets: 32
  longest_ngram: 2
  count_power: 0.75
  encoder: null
  chunk_tokens: 256
  max_chunks: null
  markers: distress
  projection: 0
model:
  class_path: lightning_modules.MarkerClassifier
  init_args:
    learning_rate: 0.01
    optimizer: adam
    weight_decay: 0.0
trainer:
  epochs: 4
  batch_size: 16
  device: cpu
  processes: 1
  precision: 32-true
stopping:
  monitor: none
  patience: null
federation:
  rounds: 4
  fraction: 1.0
  local_epochs: 1
  weighting: equal
  max_failed_share: 0.1
  nodes: 10
  runtime: in-process
  ray_address: null
  client_loop: auto
strategy:
  class_path: strategies.ClosedForm
  init_args:
    estimator: means
    first_share: 0.35
    ridge: 1.0
privacy:
  epsilon: 1.0
  delta: 1.0e-05
  trust: distributed
  clip_norm: 1.0
  noise: seeded
  noise_decay: 0.0
aggregation:
  secure: false
  dropout_share: 0.1
  colluding_nodes: 0
  bound: 8.0
prompts:
  model: null
  tokenizer: null
  system: You are a mental health assessment assistant. Answer the question concisely
    and directly based on the given information
  max_tokens: 1024
  max_new_tokens: 12
  answer_batch_size: 16
  shots: 0
  shot_choice: blind
shards:
  clients: 10
  volume: equal
  sources: mixed
split:
  labels: server
  clip_norm: null
  noise_ratio: 0.0
wandb:
  mode: disabled
  project: fedmental
  group: null
