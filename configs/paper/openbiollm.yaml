# fedmental run paper/openbiollm --data.path survey.csv --trainer.device cuda
# It is built on Llama 3, whose chat template it borrows from a gated model: ask for access to
# meta-llama/Meta-Llama-3-8B-Instruct on Hugging Face, then run `hf auth login`.
base: paper/llama-lora
prompts: {model: aaditya/Llama3-OpenBioLLM-8B, tokenizer: meta-llama/Meta-Llama-3-8B-Instruct}
