"""Keeps spare slices placed, checked and set up, by treating each as a system of one slice."""
