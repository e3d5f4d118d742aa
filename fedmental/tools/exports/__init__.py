"""Use a finished model: export it, predict and evaluate with it, and say what it protects."""
