"""Sums of products over windows, without building them.

`op` is the way in, or `dense` if no windows overlap. `choice` picks a formulation from the strides
and the back end. `terms` and `precision` serve them all, and each other file is one formulation.
"""
