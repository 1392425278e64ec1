"""The API server: reading it into the cache, and writing decisions back."""
