"""One interpreter on all hosts of a system, as its client sees it."""
