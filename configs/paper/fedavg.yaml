# fedmental run paper/fedavg --data.path posts.csv --trainer.device cuda
base: paper/bert
setting: federated
