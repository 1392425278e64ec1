"""Keeps an interpreter primed for the next Primed run."""
