"""Watches a running program from outside."""
