"""Times, sizes and shares as people read them."""


def short_time(seconds: float) -> str:
    """For the time of a step."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g}ms" if seconds >= 1e-5 else "0ms"
    return f"{seconds:.3g}s" if seconds < 100 else f"{seconds:.0f}s"


def long_time(seconds: int) -> str:
    """In its two largest units, as durations are written on the command line."""
    for large, small, length, part in (("d", "h", 86400, 3600), ("h", "m", 3600, 60), ("m", "s", 60, 1)):
        if seconds >= length:
            rest = seconds % length // part
            return f"{seconds // length}{large}" + (f"{rest}{small}" if rest else "")
    return f"{seconds}s"


def size(byte_count: float) -> str:
    return f"{byte_count / 2**30:.1f}Gi" if byte_count >= 2**30 else f"{byte_count / 2**20:.0f}Mi"


def share(part: float, whole: float) -> str:
    percent = 100 * part / whole
    return "<1%" if 0 < percent < 1 else ">99%" if 99 < percent < 100 else f"{percent:.0f}%"
