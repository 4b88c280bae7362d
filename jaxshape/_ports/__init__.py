"""`sliding_window_view` and `diag_embed`: names from NumPy and torch."""
