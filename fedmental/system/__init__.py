"""The machine: files, caches, devices, and switches that keep libraries off the network."""
