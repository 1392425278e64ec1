"""Standard input and output, and signals."""
