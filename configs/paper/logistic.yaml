# fedmental run paper/logistic --data.path posts.csv
# The paper does not say what its logistic regression reads; here it is hashed n-grams.
base: paper/bert
features: {kind: ngrams, encoder: null}
model:
  class_path: lightning_modules.LinearClassifier
  init_args: {optimizer: adam, learning_rate: 4.0e-5}
