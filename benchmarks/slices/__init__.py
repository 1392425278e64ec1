"""Training through the loss of whole slices."""
