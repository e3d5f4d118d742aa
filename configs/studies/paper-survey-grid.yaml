# fedmental sweep studies/paper-survey-grid --data.path '[ost.csv, d-42.csv, sd.csv, mhd.zip]' --trainer.device cuda
# The split learning paper's Tables IV and V.
configs: [paper/llama-fedavg, paper/llama-split]
grid:
  schemas:
    one: {data.surveys: [sd]}
    two: {data.surveys: [ost, sd]}
    four: {data.surveys: [ost, d-42, sd, mhd], shards.sources: one}
  shards.volume: [equal, power-law, dominant]
