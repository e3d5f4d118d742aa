"""Read surveys by their schemas, and split their respondents."""
