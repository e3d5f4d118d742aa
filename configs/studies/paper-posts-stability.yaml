# fedmental sweep studies/paper-posts-stability --data.path posts.csv --trainer.device cuda
# FedMental's Table 4.
seeds: [0, 1, 2, 3, 4]
blocks:
  - configs: [paper/mentalbert, paper/bert, paper/fedopt]
  - configs: [paper/distilbert]
    grid: {setting: [federated]}
  - configs: [paper/fedopt]
    options: {federation.weighting: equal, privacy.trust: local}
    grid: {federation.fraction: [0.1, 0.7], privacy.epsilon: [10, 100]}
