"""A model's predictions, and their scores."""
