"""Running a kernel on a mesh. Nothing else knows of devices."""
