# fedmental run paper/llama-few-shot --data.path survey.csv --trainer.device cuda
base: paper/llama-zero-shot
# Ten examples do not fit the paper's 1,024 tokens.
prompts: {shots: 10, shot_choice: paper, max_tokens: 8192, answer_batch_size: 2}
