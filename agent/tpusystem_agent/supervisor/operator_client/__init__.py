"""Sends reports to the operator, and gets orders and code from it."""
