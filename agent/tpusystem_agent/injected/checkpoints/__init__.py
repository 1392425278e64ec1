"""Follows a program's saves and restores, and serves Orbax's multi-tier checkpoints."""
