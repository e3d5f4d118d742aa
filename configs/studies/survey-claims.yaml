# fedmental sweep studies/survey-claims --data.path '[ost.csv, d-42.tsv, sd.csv, mhd.zip]'
# Centralized, federated and split LoRA on the same people, in three cells of the split learning
# paper's grid. Each takes one pass in batches of four. Allow four hours of one core.
seeds: [0, 1, 2]
baseline: surveys/split
options:
  data.outcomes: [depression, treatment, Growing_Stress]
  data.train_samples: 256
  data.validation_samples: 8
  data.test_samples: 128
  trainer.batch_size: 4
  shards.clients: 4
  decision.rule: likeliest
  decision.calibrate: false
blocks:
  - configs: &whole [surveys/lora, surveys/fedavg]
    grid: &one {schemas: {one: {data.surveys: [sd]}}, shards.volume: [equal]}
  - configs: *whole
    grid: &two {schemas: {two: {data.surveys: [ost, sd]}}, shards.volume: [power-law]}
  - configs: *whole
    grid: &four
      schemas:
        four:
          data.surveys: [ost, d-42, sd, mhd]
          shards.sources: one
          # With 256 samples, no method clearly beats the constant answer.
          data.train_samples: 640
          data.test_samples: 320
          trainer.precision: bf16-mixed
      shards.volume: [dominant]
  # Each method has the better of two learning rates on validation. The others' is their config's.
  - {configs: [surveys/split], options: &rate {model.learning_rate: 0.003}, grid: *one}
  - {configs: [surveys/split], options: *rate, grid: *two}
  - {configs: [surveys/split], options: *rate, grid: *four}
