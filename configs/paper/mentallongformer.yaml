# fedmental run paper/mentallongformer --data.path posts.csv --trainer.device cuda
base: paper/bert
features: {encoder: AIMH/mental-longformer-base-4096, chunk_tokens: 4096}
trainer: {batch_size: 16}
# Without this, a batch's activations alone pass 80 GB. The gradients are the same.
model:
  init_args: {gradient_checkpointing: true}
