"""Draws a topology, in the terminal or as SVG."""
