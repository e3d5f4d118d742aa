# fedmental sweep studies/survey-methods --data.path survey.csv
# The six methods on a CPU. Allow about an hour a survey.
configs: [surveys/zero-shot, surveys/few-shot, surveys/lora, surveys/fedavg, surveys/split, surveys/ft-transformer-800]
audit: true
