# fedmental run posts/fedprox --data.path posts.csv
# Two local steps, because the proximal term is zero at the first.
base: posts/fedavg
model:
  init_args: {learning_rate: 0.5}
strategy:
  class_path: strategies.FedProx
  init_args: {mu: 0.01, server_learning_rate: 2.5}
federation: {local_epochs: 2}
