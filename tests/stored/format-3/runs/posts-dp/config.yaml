format: 3
name: posts/dp
setting: federated
seed: 0
data:
  path: format-3/posts.csv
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
  synthetic_users: 600
  schema: null
  surveys: null
  outcomes: null
  hide_outcomes: true
  hide_own_items: false
  split: honest
  validation_samples: null
  left_out: null
  test_sets: {}
  partition: keyed
  duplicates: keep
  reader: null
  folds: null
  fold: null
  site_column: null
  conflicting_labels: error
  labels: null
  same_people: null
  count_everybody: true
features:
  kind: markers
  buckets: 16384
  longest_ngram: 1
  count_power: 0.5
  encoder: format-3/bert
  chunk_tokens: 32
  max_chunks: null
  markers: self-report
  projection: 0
  class_path: null
  init_args: {}
  blocks: true
  share_items: true
  unit: sentences
  layers: []
  int8: false
  word_buckets: 0
  characters: true
  common_weight: 1.0
  phrase_weight: 1.0
model:
  class_path: lightning_modules.CentredClassifier
  init_args:
    learning_rate: 2.0
    optimizer: sgd
    weight_decay: 0.0
trainer:
  epochs: 300
  batch_size: 65536
  device: cpu
  processes: 1
  precision: 32-true
  gradient_clip_val: null
  gradient_clip_algorithm: norm
  accumulate_grad_batches: 1
  class_weights: auto
  callbacks: []
  logger: []
stopping:
  monitor: none
  patience: null
  mode: null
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
  client_rule: null
strategy:
  class_path: strategies.CentredLogistic
  init_args:
    noise_in_logit: 0.35
    prior: 0.1
    centre_share: 0.12
    residual_bound: 0.6
privacy:
  epsilon: 8.0
  delta: 1.0e-05
  trust: central
  clip_norm: 1.0
  noise: seeded
  noise_decay: 0.0
  mechanism: randomised-response
aggregation:
  secure: false
  dropout_share: 0.1
  colluding_nodes: 1
  bound: 8.0
  robust: none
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
  mode: null
  project: fedmental
  group: null
decision:
  rule: auto
  specificity: null
  sensitivity: null
  calibrate: true
supply: {}
sites:
  model: joint
  as_clients: false
  train_people: null
  count: null
  label_skew: null
  size_skew: 0.0
  names: null
