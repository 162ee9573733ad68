"""What `ablation` and `analysis` agree on: the stored files, the tables that both read, and the error for bad input."""
