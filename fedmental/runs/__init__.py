"""One run from its config to its folder: start reading at `run.py`."""
