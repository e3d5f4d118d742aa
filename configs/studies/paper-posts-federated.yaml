# fedmental sweep studies/paper-posts-federated --data.path posts.csv --trainer.device cuda
# FedMental's Tables 5 to 7 on a depression corpus, or 8 to 10 on a suicide risk corpus.
blocks:
  - configs: &models [paper/logistic, paper/mentalbert, paper/mentallongformer, paper/bert,
      paper/roberta, paper/distilbert, paper/distilroberta]
  - configs: *models
    options: {setting: federated}
    grid:
      aggregation:
        fedavg: {}
        fedprox: {strategy: strategies.FedProx, strategy.mu: 0.01}
        fedopt: {strategy: strategies.FedOpt, strategy.server_learning_rate: 1.0e-3}
      federation.fraction: [0.1, 0.3, 0.5, 0.7]
