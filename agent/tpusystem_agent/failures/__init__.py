"""Reads errors, exits and stacks, and says what they mean."""
