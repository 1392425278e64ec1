"""The interpreter that imports a Primed program's packages before the program starts."""
