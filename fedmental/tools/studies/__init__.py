"""Run studies: a grid of configs and seeds from one file, with a report on them all."""
