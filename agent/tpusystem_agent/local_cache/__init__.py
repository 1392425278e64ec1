"""What a pod keeps for later runs: code, environments and compiled programs."""
