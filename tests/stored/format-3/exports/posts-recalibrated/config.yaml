format: 3
setting: federated
data:
  clean: true
  remove_disclosures: false
  at_risk: null
  exclude_labels: null
features:
  kind: markers
  buckets: 16384
  longest_ngram: 1
  count_power: 0.5
  chunk_tokens: 32
  max_chunks: null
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
supply: {}
trainer:
  batch_size: 65536
  precision: 32-true
