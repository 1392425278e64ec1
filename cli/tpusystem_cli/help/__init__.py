"""What `--help` prints, and the same as a page of the manual."""
