"""Flower's SuperLink and SuperNode over HTTPS, inside FedMental's own processes."""
