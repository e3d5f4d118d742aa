# fedmental run surveys/transfer --data.path survey.csv
# surveys/linear, with an encoder that carries its weights over to questions that mean the same.
# Give `predict` or `evaluate` the other questionnaire as --data.schema.
base: surveys/linear
features: {encoder: sentence-transformers/all-MiniLM-L6-v2}
