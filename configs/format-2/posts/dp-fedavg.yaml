# fedmental run posts/dp-fedavg --data.path posts.csv --privacy.epsilon 1
# A trusted server noises the sum. Undamped word counts let common words, whose signal is the
# strongest, carry the model.
base: posts/fedavg
features: {buckets: 512, longest_ngram: 1, count_power: 1.0}
model:
  init_args: {learning_rate: 1.0}
federation: {rounds: 60, fraction: 1.0}
stopping: {monitor: none, patience: null}
privacy: {epsilon: 1, delta: 1.0e-5, trust: central, clip_norm: 1.0}
