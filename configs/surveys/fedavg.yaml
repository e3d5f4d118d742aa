# fedmental run surveys/fedavg --data.path survey.csv
# A client starts each round with a fresh optimiser, so its learning rate does not decay.
base: surveys/lora
setting: federated
model:
  init_args: {linear_decay: false}
