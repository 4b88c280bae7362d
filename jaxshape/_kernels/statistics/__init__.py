"""Reductions of sliding windows, which are never built. `named` is the way in."""
