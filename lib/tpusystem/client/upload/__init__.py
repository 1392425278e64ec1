"""Chooses a folder's files, and stores them in the cluster for the workers."""
