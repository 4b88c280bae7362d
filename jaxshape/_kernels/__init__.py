"""Formulations in `lax`, for one device. They check nothing: the plan has done that."""
