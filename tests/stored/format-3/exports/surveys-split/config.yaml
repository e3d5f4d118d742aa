format: 3
setting: split
data:
  hide_outcomes: true
  hide_own_items: false
  duplicates: keep
  outcomes: null
features:
  kind: prompts
  buckets: 16384
  longest_ngram: 2
  count_power: 0.75
  encoder: null
  chunk_tokens: 512
  max_chunks: 1
  projection: 0
  class_path: null
  init_args: {}
  blocks: false
  share_items: true
  unit: chunks
  layers: null
  int8: true
  word_buckets: 0
  characters: true
  common_weight: 1.0
  phrase_weight: 1.0
model:
  class_path: lightning_modules.SplitLanguageModel
  init_args:
    lora_rank: 2
    lora_alpha: 32
    head_width: 8
    learning_rate: 0.01
    client_learning_rate: 0.0001
    linear_decay: true
    weights: float32
    gradient_checkpointing: false
supply: {}
trainer:
  batch_size: 8
  precision: 32-true
stopping:
  monitor: none
shards:
  clients: 2
prompts:
  tokenizer: null
  system: You are a mental health assessment assistant. Answer the question concisely
    and directly based on the given information
  max_tokens: 1024
  max_new_tokens: 2
  answer_batch_size: 16
  shots: 0
  shot_choice: blind
split:
  labels: server
  clip_norm: null
  noise_ratio: 0.0
federation:
  fraction: 1.0
