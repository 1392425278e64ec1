"""The benchmarks and the soak test. Each starts a sandbox of its own."""
