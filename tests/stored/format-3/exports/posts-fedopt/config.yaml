format: 3
setting: federated
data:
  clean: true
  remove_disclosures: false
  at_risk: null
  exclude_labels: null
features:
  kind: ngrams
  buckets: 64
  longest_ngram: 2
  count_power: 0.5
  encoder: null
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
  common_weight: 0.35
  phrase_weight: 0.4
model:
  class_path: lightning_modules.LinearClassifier
  init_args:
    learning_rate: 1.0
    optimizer: sgd
    weight_decay: 0.0
supply: {}
trainer:
  batch_size: 512
  precision: 32-true
