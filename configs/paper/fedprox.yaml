# fedmental run paper/fedprox --data.path posts.csv --trainer.device cuda
base: paper/fedavg
strategy:
  class_path: strategies.FedProx
  init_args: {mu: 0.01}
