# fedmental run paper/mentalbert --data.path posts.csv --trainer.device cuda
# The model is gated: ask for access on its Hugging Face page, then run `hf auth login`.
base: paper/bert
features: {encoder: mental/mental-bert-base-uncased}
