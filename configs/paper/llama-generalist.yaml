# fedmental run paper/llama-generalist --data.path '[ost.csv, d-42.csv, sd.csv, mhd.zip]' --trainer.device cuda
base: paper/llama-split
data:
  train_samples: 10000
  test_sets: {OST: [ost], D-42: [d-42], SD: [sd], MHD: [mhd], MHg: [ost, sd], Hg: [ost, d-42, sd, mhd]}
