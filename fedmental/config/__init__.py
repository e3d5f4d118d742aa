"""What a run can be told, and how a config file and options become that."""
