# fedmental sweep studies/paper-posts-stability --data.path posts.csv --trainer.device cuda
# FedMental's Table 4, and the private MentalBERT of its section 4.4.
seeds: [0, 1, 2, 3, 4]
blocks:
  - configs: [paper/mentalbert, paper/bert, paper/fedopt]
  - configs: [paper/distilbert]
    grid: {setting: [federated]}
  - configs: [paper/fedopt]
    options: &private {federation.weighting: equal, privacy.trust: local, privacy.noise_decay: 0.5}
    grid: {federation.fraction: [0.1, 0.7], privacy.epsilon: [10, 100]}
  - configs: [paper/mentalbert]
    options: {<<: *private, setting: federated, strategy.server_learning_rate: 1.0e-3}
    grid: {federation.fraction: [0.1], privacy.epsilon: [10, 100]}
