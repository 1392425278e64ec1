"""Resources as text for people."""
