"""Watches a program's imports, to learn which of them can be done before it starts."""
