# fedmental run paper/llama-few-shot --data.path survey.csv --trainer.device cuda
base: paper/llama-zero-shot
prompts: {shots: 10, shot_choice: paper}
