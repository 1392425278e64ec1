"""What pictures show, worked out from resources alone."""
