# fedmental run posts/dp-sgd --data.path posts.csv --privacy.epsilon 1
# The centralized reference for posts/dp-fedavg: the same model, trained by DP-SGD on pooled users.
base: posts/dp-fedavg
setting: centralized
trainer: {epochs: 60}
