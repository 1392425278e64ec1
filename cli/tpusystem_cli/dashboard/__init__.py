"""`tpusystem dashboard`: pages that are rendered here, and that the browser fetches again each second."""
