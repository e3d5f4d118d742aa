# fedmental run posts/dp-closed-form --data.path posts.csv --privacy.epsilon 50 --privacy.trust local
# A few public markers a user, and two noisy sums. posts/dp runs this under local trust.
setting: federated
features:
  kind: markers
  markers: distress
  encoder: sentence-transformers/all-MiniLM-L6-v2
  chunk_tokens: 256
  max_chunks: null
model: {class_path: lightning_modules.MarkerClassifier, init_args: {learning_rate: 0.01}}
strategy: {class_path: strategies.ClosedForm}
federation: {rounds: 2, fraction: 1.0, nodes: 10}
stopping: {monitor: none}
privacy: {epsilon: 1, delta: 1.0e-5, trust: central, clip_norm: 1.0}
