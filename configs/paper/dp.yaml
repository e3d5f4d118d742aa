# fedmental run paper/dp --data.path posts.csv --trainer.device cuda --privacy.epsilon 50
# FedMental's sections 3.5 and A.2. docs/explanation/papers.md says what we chose where it is silent.
base: paper/fedprox
strategy:
  init_args: {server_learning_rate: 1.0e-3}
federation: {weighting: equal}
privacy: {epsilon: 50, delta: 1.0e-5, trust: local, clip_norm: 1.0, noise_decay: 0.5}
