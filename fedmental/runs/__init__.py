"""Training -> run folder: what is recorded, and how it is read back."""
