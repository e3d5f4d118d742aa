# fedmental sweep studies/survey-grid --data.path '[ost.csv, d-42.csv, sd.csv, mhd.zip]'
# Schema heterogeneity by volume imbalance, on a CPU. Allow some hours.
configs: [surveys/fedavg, surveys/split]
options: {data.train_samples: 400, data.validation_samples: 16, data.test_samples: 120, trainer.batch_size: 4}
grid:
  schemas:
    one: {data.surveys: [sd]}
    two: {data.surveys: [ost, sd]}
    four: {data.surveys: [ost, d-42, sd, mhd], shards.sources: one}
  shards.volume: [equal, power-law, dominant]
