"""File -> records: readers, labels, cleaning and leakage checks. Nothing here imports torch."""
