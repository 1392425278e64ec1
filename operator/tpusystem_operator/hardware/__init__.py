"""The lasting record of bad hardware: what it means for placement, and how it is kept."""
