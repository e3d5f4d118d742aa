# fedmental run paper/roberta --data.path posts.csv --trainer.device cuda
base: paper/bert
features: {encoder: FacebookAI/roberta-base}
