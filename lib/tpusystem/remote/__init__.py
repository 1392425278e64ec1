"""What a client starts in a pod through `pods/exec`. It needs only the standard library."""
