"""Commands about the queue and about many runs."""
