"""Reads, checks and converts manifests, without a cluster."""
