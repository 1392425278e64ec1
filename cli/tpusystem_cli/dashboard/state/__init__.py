"""What all tabs share: watches, copies of logs, and work in the background. No page waits for the cluster."""
