# fedmental sweep studies/joining --data.path '[north.csv, south.csv, west.csv]' --workers 2
# Does joining help each site? Add `--sites.train_people 300` to ask it of smaller sites.
seeds: [0]
blocks:
  - configs: ["{task}/dp"]
    options: {privacy.trust: distributed}
    grid: {sites.model: [personal, joint]}
  - configs: ["{task}/dp"]
    options: {sites.as_clients: true}
    grid: {privacy.epsilon: [null]}
  - configs: ["{task}/linear"]
    grid: {sites.model: [alone, joint]}
  - configs: ["{task}/linear"]
    options: {data.left_out: each site}
