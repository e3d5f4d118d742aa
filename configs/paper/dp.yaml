# fedmental run paper/dp --data.path posts.csv --trainer.device cuda --privacy.epsilon 50
base: paper/fedprox
federation: {weighting: equal}
privacy: {epsilon: 50, delta: 1.0e-5, trust: local, clip_norm: 1.0}
