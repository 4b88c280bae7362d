"""Plain values that the other layers pass around: dimensions, geometries and layouts."""
