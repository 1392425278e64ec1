"""The deep check: the same training steps on every chip, and the time of every link."""
