# fedmental run paper/fedopt --data.path posts.csv --trainer.device cuda
base: paper/fedavg
strategy:
  class_path: strategies.FedOpt
  init_args: {optimizer: adam, server_learning_rate: 1.0e-3}
