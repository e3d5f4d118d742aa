# fedmental run posts/dp-sgd --data.path posts.csv --privacy.epsilon 1
# The centralized reference for posts/dp: the same model, trained by DP-SGD on pooled users.
base: posts/dp
setting: centralized
trainer: {epochs: 60}
