"""Builds the files of a release, and keeps every copy of the version current."""
