"""Running a plan: the steps of an op that take several kernels, on any number of devices."""
