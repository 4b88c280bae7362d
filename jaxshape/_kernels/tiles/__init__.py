"""`map_windows` and `map_tiles`: taking a batch of windows, and blending one back."""
