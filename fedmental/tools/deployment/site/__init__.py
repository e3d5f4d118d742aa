"""What runs at a site: its data, its privacy budget and its Flower client."""
