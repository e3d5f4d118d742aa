"""Training on pooled data: plainly, in several processes, or by DP-SGD."""
