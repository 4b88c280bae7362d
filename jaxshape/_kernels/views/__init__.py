"""Reading and writing through strides."""
