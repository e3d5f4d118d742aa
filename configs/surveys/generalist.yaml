# fedmental run surveys/generalist --data.path '[ost.csv, d-42.csv, sd.csv, mhd.zip]'
# paper/llama-generalist, sized for a CPU.
base: surveys/split
data:
  train_samples: 1280
  test_samples: 120
  validation_samples: 16
  test_sets: {OST: [ost], D-42: [d-42], SD: [sd], MHD: [mhd]}
trainer: {batch_size: 4}
