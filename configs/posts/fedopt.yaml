# fedmental run posts/fedopt --data.path posts.csv
base: posts/fedavg
model:
  init_args: {learning_rate: 1.0}
strategy:
  class_path: strategies.FedOpt
  init_args: {optimizer: adam, server_learning_rate: 0.03, tau: 0.01}
federation: {rounds: 300}
