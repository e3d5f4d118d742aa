# fedmental run posts/frozen --data.path posts.csv
# Logistic regression on a frozen encoder's embeddings of whole histories, which are cached.
base: posts/centralized
features:
  kind: embeddings
  encoder: sentence-transformers/all-MiniLM-L6-v2
  chunk_tokens: 256
  max_chunks: null
trainer: {epochs: 600}
