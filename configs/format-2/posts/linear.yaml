# fedmental run posts/linear --data.path posts.csv
# The open twin of posts/dp: public markers and the mean embedding, pooled, with no noise.
# `--features.encoder null` downloads nothing, and uses the word lists alone.
setting: centralized
features:
  kind: markers
  markers: distress
  encoder: sentence-transformers/all-MiniLM-L6-v2
  chunk_tokens: 256
  max_chunks: null
  blocks: true
model:
  class_path: lightning_modules.CentredClassifier
  init_args: {optimizer: sgd, learning_rate: 2.0}
trainer: {epochs: 300, batch_size: 65536}
stopping: {monitor: loss, patience: 20}
