# fedmental run paper/bert --data.path posts.csv --trainer.device cuda
# FedMental's sections 3.4 and A.2. The other paper/ configs build on this one.
setting: centralized
data: {partition: stratified}
features: {kind: tokens, encoder: google-bert/bert-base-uncased, chunk_tokens: 512, max_chunks: 1}
model:
  class_path: lightning_modules.EncoderClassifier
  init_args: {tuning: full, optimizer: adam, learning_rate: 4.0e-5}
trainer: {epochs: 50, batch_size: 32, class_weights: none}
decision: {rule: likeliest, calibrate: false}
stopping: {monitor: loss, patience: 5}
federation: {rounds: 100, fraction: 0.7, local_epochs: 50, weighting: examples}
