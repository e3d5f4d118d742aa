# fedmental sweep studies/headline --data.path posts.csv --workers 2
# The table of docs/explanation/protection.md: one row a kind of trust, on 20 paired seeds.
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
audit: true
blocks:
  - configs: [posts/centralized, posts/fedavg, posts/linear]
  - configs: [posts/dp]
    grid: {privacy.epsilon: [null]}
  - configs: [posts/dp]
    grid: {privacy.trust: [central, distributed]}
  - configs: [posts/dp, posts/dp-paper]
    grid: {privacy.trust: [local], privacy.epsilon: [10]}
