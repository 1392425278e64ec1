"""`%sync`: writes the edited files, imports anew what they affect, and names what still holds old code."""
