"""Installs a project, a lock or a script's dependencies with uv."""
