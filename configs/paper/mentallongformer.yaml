# fedmental run paper/mentallongformer --data.path posts.csv --trainer.device cuda
base: paper/bert
features: {encoder: AIMH/mental-longformer-base-4096, chunk_tokens: 4096}
trainer: {batch_size: 16}
