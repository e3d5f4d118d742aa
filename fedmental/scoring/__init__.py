"""A model -> its answers and their scores. Every setting is scored by this code."""
