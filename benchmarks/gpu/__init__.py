"""What XLA's GPU compiler makes of each op, beside plain JAX. No GPU is needed, and nothing runs.

`make gpu-programs` prints the figures, and holds them to the bounds in `test_bounds.py`.
"""
