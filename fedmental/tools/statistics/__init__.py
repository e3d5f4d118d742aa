"""Descriptive tables and regressions on surveys, in the open or with an epsilon."""
