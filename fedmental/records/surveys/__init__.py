"""Surveys: a schema and a table become respondents, and each outcome of theirs a sample."""
