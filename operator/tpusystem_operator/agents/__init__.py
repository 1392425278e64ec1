"""The operator's side of the agents' protocol: who may speak, what they said, and what they are told."""
