"""A study file -> its runs, and their report."""
