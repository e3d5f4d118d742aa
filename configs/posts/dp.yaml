# fedmental run posts/dp --data.path posts.csv --privacy.epsilon 1 --privacy.trust central
# Private logistic regression. It takes as many of the rounds as the noise makes worthwhile.
# Under local trust, posts/dp-closed-form runs in its place.
base: posts/linear
setting: federated
# Every weight gets noise, so it has fewer than posts/linear: the last layer alone, and no words.
features: {layers: [], word_buckets: 0}
strategy:
  class_path: strategies.CentredLogistic
  init_args: {noise_in_logit: 0.35, prior: 0.1}
federation: {rounds: 150, fraction: 1.0, nodes: 10}
stopping: {monitor: none, patience: null}
privacy: {epsilon: 1, delta: 1.0e-5, trust: central, clip_norm: 1.0}
