# fedmental run surveys/ft-transformer-dp --data.path survey.csv --privacy.epsilon 1
# DP-SGD, with all of a person's samples as one example. Large lots suit the noise.
base: surveys/ft-transformer
model:
  init_args: {layers: 1, width: 16, learning_rate: 0.01}
trainer: {epochs: 10, batch_size: 256}
privacy: {epsilon: 1, delta: 1.0e-5, trust: central, clip_norm: 1.0, mechanism: dp-sgd}
