"""Commands for interactive Python on a system."""
