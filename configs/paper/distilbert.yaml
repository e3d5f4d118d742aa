# fedmental run paper/distilbert --data.path posts.csv --trainer.device cuda
base: paper/bert
features: {encoder: distilbert/distilbert-base-uncased}
