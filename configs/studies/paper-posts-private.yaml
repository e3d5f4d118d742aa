# fedmental sweep studies/paper-posts-private --data.path posts.csv --trainer.device cuda
# FedMental's Table 2 or 3, its Figure 1, and the explanations of its section 5.
explain: true
blocks:
  - configs: [paper/bert, paper/fedprox]
  - configs: [paper/dp]
    grid: {federation.fraction: [0.1, 0.7], privacy.epsilon: [1, 5, 10, 50, 100]}
