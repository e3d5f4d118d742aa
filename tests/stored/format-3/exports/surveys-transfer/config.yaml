format: 3
setting: centralized
data:
  hide_outcomes: true
  hide_own_items: false
  duplicates: keep
  outcomes: null
features:
  kind: answers
  buckets: 16384
  longest_ngram: 2
  count_power: 0.75
  chunk_tokens: 512
  max_chunks: 1
  projection: 0
  class_path: null
  init_args: {}
  blocks: false
  share_items: true
  unit: chunks
  layers: null
  int8: true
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
supply: {}
trainer:
  batch_size: 65536
  precision: 32-true
stopping:
  monitor: none
shards:
  clients: 10
