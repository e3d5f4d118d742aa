# fedmental run surveys/ft-transformer-fedavg --data.path survey.csv
base: surveys/ft-transformer
setting: federated
federation: {rounds: 30}
