# fedmental run posts/encoder-dp --data.path posts.csv --privacy.epsilon 8
# LoRA with A frozen leaves few weights to noise.
base: posts/encoder-fedopt
model:
  init_args: {tuning: lora, freeze_a: true}
strategy:
  init_args: {server_learning_rate: 3.0e-3}
privacy: {epsilon: 8, delta: 1.0e-5, trust: central, clip_norm: 5.0}
