"""What the agent's processes say to each other, and the files in which they leave it."""
