"""Split learning: clients take turns at one server's trunk."""
