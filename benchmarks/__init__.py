"""Measurements that the docs quote. Not part of the package."""
