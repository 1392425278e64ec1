"""Reads and follows runs' output."""
