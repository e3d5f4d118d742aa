# fedmental sweep studies/paper-survey-baselines --data.path '[ost.csv, d-42.csv, sd.csv, mhd.zip]' --trainer.device cuda
# The split learning paper's Table III and Figures 3 to 5, and each survey left out in turn.
# It needs access to two gated models: Llama-3.2-3B-Instruct and Meta-Llama-3-8B-Instruct.
blocks:
  - configs: [paper/llama-zero-shot, paper/llama-few-shot, paper/llama-lora, paper/openbiollm, paper/ft-transformer]
    grid: &mixes
      data.surveys: [[ost], [d-42], [sd], [mhd], [ost, sd], [ost, d-42, sd, mhd]]
  - configs: [paper/llama-zero-shot]
    options: {prompts.tokenizer: meta-llama/Meta-Llama-3-8B-Instruct}
    grid: {prompts.model: [aaditya/Llama3-OpenBioLLM-8B], <<: *mixes}
  - configs: [paper/llama-generalist]
  - configs: [paper/llama-split]
    grid: {data.left_out: [ost, d-42, sd, mhd]}
