"""Draft a survey's schema from its file."""
