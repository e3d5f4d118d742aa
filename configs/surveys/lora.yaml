# fedmental run surveys/lora --data.path survey.csv
# A small LLaMA and few samples, sized for a CPU. The other surveys/ configs build on this one.
setting: centralized
data: {train_samples: 800, validation_samples: 48, test_samples: 200}
features: {kind: prompts}
prompts: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
model:
  class_path: lightning_modules.LoraLanguageModel
  init_args: {learning_rate: 1.0e-3, linear_decay: true}
trainer: {epochs: 1, batch_size: 8}
stopping: {monitor: anls}
federation: {rounds: 1, fraction: 1.0, local_epochs: 1, weighting: examples}
