"""What the agent can learn from libtpu without loading it: its logs, its failures and its metrics."""
