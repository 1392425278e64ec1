"""Replaces the agent with the operator's newer one, in the same process and with the same disk."""
