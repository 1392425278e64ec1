"""Many runs over many single-host systems."""
