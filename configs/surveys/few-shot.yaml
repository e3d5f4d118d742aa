# fedmental run surveys/few-shot --data.path survey.csv
base: surveys/zero-shot
prompts: {shots: 10}
