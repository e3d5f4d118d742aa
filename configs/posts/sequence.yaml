# fedmental run posts/sequence --data.path posts.csv
# Attention over one vector a post, in time order. The vectors are hashed words unless
# --features.encoder or --features.class_path is given. It also takes --setting federated and
# --privacy.epsilon.
setting: centralized
features: {kind: sequence, max_posts: 256, buckets: 1024, longest_ngram: 1, count_power: 0.5, common_weight: 0.35}
model:
  class_path: lightning_modules.SequenceClassifier
trainer: {epochs: 60, batch_size: 32}
federation: {rounds: 200, fraction: 0.1}
stopping: {monitor: loss, patience: 30}
