# fedmental sweep studies/privacy-cost --data.path posts.csv
# What each protection costs, on a laptop.
seeds: [0, 1, 2, 3, 4]
audit: true
explain: true
blocks:
  - configs: [posts/centralized, posts/fedavg, posts/fedprox, posts/fedopt]
  - configs: [posts/dp-paper]
    grid: {privacy.epsilon: [1, 10, 50]}
  - configs: [posts/dp]
    grid:
      privacy.trust: [central, distributed, local]
      privacy.epsilon: [1, 10, 50]
  - configs: [posts/linear]
  - configs: [posts/dp-closed-form]   # The open twin of posts/dp under local trust
    grid: {privacy.epsilon: [null]}
