# fedmental run posts/encoder --data.path posts.csv
# A two-layer BERT, fully fine-tuned: small enough for a laptop.
setting: centralized
features: {kind: tokens, encoder: google/bert_uncased_L-2_H-128_A-2, chunk_tokens: 256, max_chunks: null}
model:
  class_path: lightning_modules.HeadFirstEncoder
  init_args: {tuning: full, optimizer: adam, learning_rate: 2.0e-4}
trainer: {epochs: 8, batch_size: 16}
stopping: {monitor: loss, patience: 2}
