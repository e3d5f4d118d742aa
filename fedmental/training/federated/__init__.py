"""Training at clients, round by round, through Flower."""
