# fedmental run paper/distilroberta --data.path posts.csv --trainer.device cuda
base: paper/bert
features: {encoder: distilbert/distilroberta-base}
