"""Submits TPURuns and follows them."""
