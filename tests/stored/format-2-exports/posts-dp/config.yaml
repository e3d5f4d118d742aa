format: 2
setting: federated
data:
  clean: true
  remove_disclosures: false
  at_risk: null
  exclude_labels: null
features:
  kind: markers
  buckets: 64
  longest_ngram: 2
  count_power: 0.75
  encoder: null
  chunk_tokens: 256
  max_chunks: null
  projection: 0
  class_path: null
  init_args: {}
  blocks: true
  share_items: true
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
