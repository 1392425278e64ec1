"""Sessions in Jupyter and IPython. All of it runs on the user's machine, with the `jupyter` extra."""
