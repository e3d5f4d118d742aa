"""All that relies on Flower's internals, which is why its version is capped."""
