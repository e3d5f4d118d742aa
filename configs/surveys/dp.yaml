# fedmental run surveys/dp --data.path survey.csv --privacy.epsilon 1 --privacy.trust central
# Private logistic regression, with each person as a client. It takes as many of the rounds as the
# noise makes worthwhile.
base: surveys/linear
setting: federated
strategy:
  class_path: strategies.CentredLogistic
  init_args: {noise_in_logit: 0.55, prior: 1.0}
federation: {rounds: 150, fraction: 1.0, nodes: 10}
stopping: {monitor: none, patience: null}
privacy: {epsilon: 1, delta: 1.0e-5, trust: central, clip_norm: 1.0, mechanism: dp-sgd}
