"""Every contact with JAX's extension API: dispatch, primitives, fences and checkify."""
