"""Records -> sides: who is trained on, who is held out, and which client holds whom."""
