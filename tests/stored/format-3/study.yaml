seeds: [0, 1]
configs: [posts/fedavg, posts/dp-fedavg]
options: {data.synthetic_users: 60, features.buckets: 64, federation.rounds: 3}
