"""What libtpu's logs say about a failure, read without loading libtpu."""
