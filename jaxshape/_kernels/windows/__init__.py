"""`unfold` and `fold`: copying windows out of an array, and combining them back into one."""
