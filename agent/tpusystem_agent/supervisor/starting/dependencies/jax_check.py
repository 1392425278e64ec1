"""Notices requirements that have replaced the image's JAX with one that cannot use a TPU."""

from collections.abc import Mapping

from tpusystem.model.requirements import Form, form_of

_LIBTPU = ("libtpu", "libtpu-nightly")


def flaw_of(requirements: str, own: Mapping[str, str], image: Mapping[str, str]) -> str | None:
    """`own` and `image` are versions by name. Each jaxlib needs the libtpu that was released with it."""
    version, theirs = own.get("jaxlib"), image.get("jaxlib")
    if version in (None, theirs) or has_libtpu(own):
        return None
    wanted = "'jax[tpu]; sys_platform == \"linux\"'"
    fix = {
        Form.PROJECT: f"Run `uv add {wanted}`",
        Form.SCRIPT: f"Run `uv add --script {requirements} {wanted}`",
    }.get(form_of(requirements), "Ask for jax[tpu] in place of jax")
    return (
        f"{requirements} would replace the image's jaxlib {theirs} with {version}, and brings no libtpu for "
        f"that, so JAX could not use a TPU. {fix}, or pin jax=={image.get('jax')}"
    )


def has_libtpu(packages: Mapping[str, str]) -> bool:
    return any(name in packages for name in _LIBTPU)
