"""Finds out what an import depends on, and what it changes.

A Primed program has these modules in its own process, so they import nothing that a Fresh one lacks.
"""
