# fedmental sweep studies/client-fraction --data.path posts.csv
# FedMental's sections 4.3 and 5.2 on a laptop: fewer clients a round, with and without noise.
seeds: [0, 1, 2]
explain: true
blocks:
  - configs: [posts/centralized]
  - configs: [posts/fedavg]
    grid: {federation.fraction: [0.1, 0.3, 0.7]}
  - configs: [posts/dp-paper]
    grid: {federation.fraction: [0.1, 0.7], privacy.epsilon: [10, 100]}
