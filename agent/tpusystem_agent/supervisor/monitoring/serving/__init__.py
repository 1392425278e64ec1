"""Watches a program that answers requests, from outside it."""
