"""Steps that every family of kernels shares."""
