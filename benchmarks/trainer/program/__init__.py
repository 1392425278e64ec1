"""The trainer itself, as it is copied into the tree."""
