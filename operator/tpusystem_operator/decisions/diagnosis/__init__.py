"""Finds out why workers fail, hang or are slow, and which are at fault. It never sees the draft."""
