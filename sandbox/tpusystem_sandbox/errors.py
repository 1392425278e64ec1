"""The one error that the sandbox raises at its callers."""

__all__ = ["SandboxError"]


class SandboxError(Exception):
    """The request was wrong or the sandbox could not carry it out. The message is fit to print."""
