# fedmental sweep studies/paper-survey-grid --data.path '[ost.csv, d-42.csv, sd.csv, mhd.zip]' --trainer.device cuda
# The split learning paper's Tables IV and V.
configs: [paper/llama-fedavg, paper/llama-split]
grid:
  schemas:
    ost: {data.surveys: [ost]}
    d-42: {data.surveys: [d-42]}
    sd: {data.surveys: [sd]}
    mhd: {data.surveys: [mhd]}
    two: {data.surveys: [ost, sd]}
    three: {data.surveys: [ost, sd, mhd]}
    four: {data.surveys: [ost, d-42, sd, mhd], shards.sources: one}
  shards.volume: [equal, power-law, dominant]
