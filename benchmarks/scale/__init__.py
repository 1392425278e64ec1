"""The control plane at thousands of hosts. Light workers stand in for the runtimes."""
