"""A run's settings, and how they are read from config files and command-line options."""
