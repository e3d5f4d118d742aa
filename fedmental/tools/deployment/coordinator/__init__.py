"""What runs at the coordinator, which sees only what sites reply."""
