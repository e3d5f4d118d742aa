"""Split -> features. A user's features depend on that user's posts alone."""
