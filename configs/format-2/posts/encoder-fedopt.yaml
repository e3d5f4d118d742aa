# fedmental run posts/encoder-fedopt --data.path posts.csv
# At a client learning rate of 1, one SGD step sends the gradient, and the server's Adam follows it.
base: posts/encoder
setting: federated
model:
  init_args: {optimizer: sgd, learning_rate: 1.0}
strategy:
  class_path: strategies.FedOpt
  init_args: {optimizer: adam, server_learning_rate: 3.0e-4, tau: 1.0e-6}
federation: {rounds: 40, fraction: 0.1}
stopping: {patience: null}
