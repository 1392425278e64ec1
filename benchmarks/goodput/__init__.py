"""What a fault costs in training time, and what the checkpoints that keep it small cost."""
