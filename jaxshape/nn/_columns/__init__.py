"""`nn.unfold` and `nn.fold`: the patches of an image, as the columns of a matrix."""
