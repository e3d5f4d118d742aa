"""Read users' files, and assign people to splits and sites. Nothing here imports torch."""
