"""Run folder and its data -> attacks, in simulation. Every figure is a lower bound."""
