"""Hand a model on: exports, their cards, scores on other files, and ethics statements."""
