# fedmental run posts/dp-paper --data.path posts.csv --privacy.epsilon 10
# FedMental's mechanism: each user clips and noises their own update, for 100 rounds of FedProx.
# It scores near chance, even with the best round picked on validation users.
base: posts/fedprox
strategy:
  init_args: {server_learning_rate: 1.0}
federation: {rounds: 100}
stopping: {monitor: macro_f1, patience: null}
privacy: {epsilon: 10, delta: 1.0e-5, trust: local, clip_norm: 1.0}
