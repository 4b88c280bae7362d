"""Sums of products over windows, without building them.

`op` is the way in. `choice` picks a formulation from the strides, and each other file is one.
"""
