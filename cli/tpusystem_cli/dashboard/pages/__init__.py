"""Each module answers the requests of one page, or of one part of a run's page."""
