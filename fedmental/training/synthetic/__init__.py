"""Synthetic respondents, drawn from a private model of each survey."""
