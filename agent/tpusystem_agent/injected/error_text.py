"""An exception in one line."""


def first_line(error: BaseException | None) -> str:
    """Such as "KeyError: 'labels'". Empty for a `SystemExit`, which is no error."""
    if error is None or isinstance(error, SystemExit):
        return ""
    try:
        return f"{type(error).__name__}: {error}".partition("\n")[0].removesuffix(": ")
    except Exception:  # Its own `__str__` has failed.
        return type(error).__name__
