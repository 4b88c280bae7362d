"""Reductions of sliding windows, which are never built.

`named` and `functions` are the ways in. They reduce through `windows`, which merges `runs` by
`sliding` or over `footprints`. Each other file is one way to merge.
"""
