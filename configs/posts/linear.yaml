# fedmental run posts/linear --data.path posts.csv
# Logistic regression on three blocks: public markers, the mean sentence embedding, and words.
# `--features.encoder null` downloads nothing, and uses the word lists and words alone.
setting: centralized
features:
  kind: markers
  markers: self-report
  encoder: sentence-transformers/all-MiniLM-L6-v2
  unit: sentences
  chunk_tokens: 256
  max_chunks: null
  blocks: true
  word_buckets: 4096
  longest_ngram: 1
  count_power: 0.5
model:
  class_path: lightning_modules.CentredClassifier
  init_args: {optimizer: sgd, learning_rate: 2.0}
trainer: {epochs: 300, batch_size: 65536}
stopping: {monitor: loss, patience: 20}
