"""Local attention. `plan/axis.py` defines the words, and `kernels/loop.py` has the idea."""
