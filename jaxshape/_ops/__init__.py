"""The public functions and `View`, one family to a file."""
