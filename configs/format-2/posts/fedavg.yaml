# fedmental run posts/fedavg --data.path posts.csv
base: posts/centralized
setting: federated
federation: {rounds: 150, fraction: 0.7, local_epochs: 1}
