# fedmental run surveys/ft-transformer-800 --data.path survey.csv
# On as few samples as the language models get, so that it can stand beside them.
base: surveys/ft-transformer
data: {train_samples: 800, validation_samples: 48, test_samples: 200}
