"""Shapes, topologies, replicas, orders and reports. Only the standard library is used here."""
