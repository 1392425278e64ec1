"""A folder for each panel of --help, and in it a module for each command."""
