"""A call's arguments, checked and turned into integers. Bad calls raise here."""
