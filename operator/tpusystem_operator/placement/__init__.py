"""Who gets which node pool, worked out once for the whole cluster. Nothing here does any I/O."""
