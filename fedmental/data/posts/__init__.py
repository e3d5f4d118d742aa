"""Read posts, in a table or in a public corpus's own layout, and split their users."""
