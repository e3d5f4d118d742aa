"""The same configs across real institutions: a coordinator with no data, and sites."""
