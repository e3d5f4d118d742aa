# fedmental run posts/frozen --data.path posts.csv
# posts/linear without its block of words: what a frozen encoder and the public markers can do.
base: posts/linear
features: {word_buckets: 0}
