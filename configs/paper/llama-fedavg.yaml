# fedmental run paper/llama-fedavg --data.path survey.csv --trainer.device cuda
base: paper/llama-lora
setting: federated
trainer: {batch_size: 8}
