"""Writes docs/reference/python.md from signatures and docstrings: `python -m scripts.python_reference`.

What is listed here is public. Everything else may change in any release.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import tpusystem
from tpusystem.client import errors
from tpusystem.client.client import Client
from tpusystem.client.runs.run import Run
from tpusystem.client.session import errors as session_errors
from tpusystem.client.session.session import Session
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem.client.systems.secrets import Secrets
from tpusystem.program.checkpointing.checkpoints import Checkpoints

PAGE = Path(__file__).parent.parent / "docs/reference/python.md"
_WIDTH = 100

_INTRODUCTION = """\
<!-- Generated from the docstrings in lib/tpusystem by `make generate`. -->

# Python reference

The package `tpusystem` has two parts. The names on this page are public, and all others may change in any
release.

- The [client](#the-client) controls systems and runs from your own machine, and does not need JAX. Start with
  [Use the Python client](../how-to/use-the-python-client.md).
- The [functions for programs](#in-a-program) run on the workers. They are optional, and a run can import them
  without installing anything. They need Python 3.10 or later and the image's JAX, and have been tested only
  on CPU devices."""

_CLIENT = """\
Timeouts are in seconds, and None waits for ever. A wait survives an API server that is down for up to ten
minutes. `Labels` is a string or a mapping. A `Progress` is a function, such as `print`, that is told what a
call is waiting for. For a copy, `progress` is told the bytes so far and the bytes in all."""

_CONTEXT = """\
`mode`, `input_mode`, `runs_on_cpu`, `input_calls`, the batch sizes and `shard_inputs` raise an error until
you choose a mode with `with_mode`. [Replication](replication.md) has the rules for replicas and batches."""


def page() -> str:
    parts = [_INTRODUCTION, *_for_the_client(), *_for_programs(), *_for_errors()]
    return "\n\n".join(parts) + "\n"


def _for_the_client() -> Iterator[str]:
    yield from ("## The client", _CLIENT, *_functions("connect"), *_members(Client, "client", "close"))
    yield "## Systems"
    yield from _members(Client, "client", "initialize_system system shutdown_system get_system")
    yield from _members(Client, "client", "initialized_systems check_system check_system_deeply pools")
    yield "## Starting and finding runs"
    yield from _members(Client, "client", "run sweep get_run select resume rerun usage")
    yield "## Inspecting the workers"
    yield from _members(Client, "client", "why top stacks profile exec shell download upload port_forward")
    yield "## Run"
    yield "`client.run` and `client.get_run` return a run. Its attributes are as of the last request."
    yield from _members(Run, "run", "name system values reported wait output status cancel download curves")
    yield from _members(Run, "run", "position set_priority attach debug resume")
    yield from ("## RunSet", "`client.sweep` and `client.select` return a set of runs.")
    yield from _members(RunSet, "runs", "runs wait cancel set_priority download")
    yield from ("## Session", "[Sessions](sessions.md) says what a session can send and return.")
    yield from _members(Client, "client", "session")
    yield from _members(Session, "session", "execute evaluate call sync interrupt restart close")
    yield "## Secrets"
    yield from (*_members(Client, "client", "secrets"), *_members(Secrets, "secrets", "set list delete"))


def _for_programs() -> Iterator[str]:
    yield from ("## In a program", *_functions("initialize report"))
    yield from ("## Checkpoints", "[Checkpoints](checkpoints.md) says when it saves and what it restores.")
    yield from (*_functions("checkpoints"), *_members(Checkpoints, "checkpoints", "restore save"))
    yield from (*_class(tpusystem.TPUContext, with_constructor=True), _CONTEXT)
    yield from _members(
        tpusystem.TPUContext,
        "context",
        """num_hosts num_cores num_replicas cores_per_replica replicas_per_host num_slices max_slices
        current_host run_name run_attempt topology assignment replication mode input_mode runs_on_cpu
        input_calls global_batch_size input_batch_size model_batch_size
        with_mode mesh shard_inputs device_for_replica core_for_replica""",
    )
    yield from _class(tpusystem.InputCall)
    yield from _members(tpusystem.InputCall, "call", "host index total replicas batch_size")
    modes = ", ".join(f"`{mode.name}`" for mode in tpusystem.InputMode)
    yield from ("## InputMode", _code("class tpusystem.InputMode"))
    yield f"This enum has the [input modes](replication.md#input-modes):\n{modes}."
    yield from _class(tpusystem.Replication)
    yield "## Gradients and loops"
    yield from _functions("cross_replica_gradients repeat on_device_training_loop jit")
    yield from _functions("shard_context number_of_shards")
    yield from ("## Devices", *_functions("accelerator_devices first_host run_on_device"))
    yield from _class(tpusystem.Topology)
    yield from _members(
        tpusystem.Topology,
        "topology",
        """mesh_shape host_shape num_slices num_hosts num_chips num_devices devices_per_host device_kind
        from_devices from_status from_proto expected core_at coordinates_of to_proto""",
    )
    yield from (*_functions("resolve_shape"), *_class(tpusystem.DeviceAssignment))
    yield from _members(tpusystem.DeviceAssignment, "assignment", "core coordinates to_lists")


def _for_errors() -> Iterator[str]:
    yield from ("## Errors", "The client raises `tpusystem.InvalidSpec` before it changes anything.")
    yield _exceptions([tpusystem.InvalidSpec])
    for module in (errors, session_errors):
        yield f"These are in `{module.__name__}`:"
        yield _exceptions([getattr(module, name) for name in module.__all__])


def _exceptions(classes: list[type]) -> str:
    def documented(kind: type) -> bool:
        return kind.__module__ == "builtins" or kind.__name__ in errors.__all__

    rows = ["| Name | Is a | Meaning |", "|---|---|---|"]
    for kind in classes:
        parents = (next(filter(documented, base.__mro__)) for base in kind.__bases__)
        names = ", ".join(f"`{parent.__name__}`" for parent in parents)
        rows.append(f"| `{kind.__name__}` | {names} | {_docstring(kind)} |")
    return "\n".join(rows)


def _class(kind: type[Any], with_constructor: bool = False) -> Iterator[str]:
    name = f"tpusystem.{kind.__name__}"
    heading = _signature(kind.__init__, name).removesuffix(" -> None") if with_constructor else name
    yield from (f"## {kind.__name__}", _code(f"class {heading}"), _docstring(kind))


def _functions(names: str) -> Iterator[str]:
    for name in names.split():
        yield from _callable(getattr(tpusystem, name), f"tpusystem.{name}")


def _members(kind: type, instance: str, names: str) -> Iterator[str]:
    """Yields one table of the attributes among `names`, and then a section for each method."""
    members = {name: getattr(kind, name, None) for name in names.split()}
    methods = {
        name: member for name, member in members.items() if inspect.isroutine(member) and callable(member)
    }
    rows = [f"| `{instance}.{name}` | {_attribute(kind, name)} |" for name in members if name not in methods]
    if rows:
        yield "\n".join(["| Attribute | Meaning |", "|---|---|", *rows])
    for name, method in methods.items():
        yield from _callable(method, f"{kind.__name__ if inspect.ismethod(method) else instance}.{name}")


def _callable(function: Any, name: str) -> Iterator[str]:
    yield from (f"### `{name}`", _code(_signature(function, name)), _docstring(function))


def _signature(function: Any, name: str) -> str:
    """Takes the annotations from the source, where they are short, and the defaults from their values."""
    definition = _definition(function)
    assert isinstance(definition, ast.FunctionDef)
    written = {
        node.arg: ast.unparse(node.annotation)
        for node in ast.walk(definition.args)
        if isinstance(node, ast.arg) and node.annotation
    }
    signature = inspect.signature(function)
    parameters = [
        one.replace(annotation=_Text(written[one.name]))
        for one in signature.parameters.values()
        if one.name != "self"
    ]
    # Python places the `/` and the `*`. Each parameter is then put back in place of its name.
    bare = [one.replace(annotation=one.empty, default=one.empty) for one in parameters]
    full = {one.name: str(one) for one in parameters}
    words = [full.get(word.lstrip("*"), word) for word in str(inspect.Signature(bare))[1:-1].split(", ")]
    result = f" -> {ast.unparse(definition.returns)}" if definition.returns else ""
    if "contextmanager" in map(ast.unparse, definition.decorator_list):
        result = result.replace("Iterator", "AbstractContextManager", 1)
    text = f"{name}({', '.join(words)}){result}"
    if len(text) > _WIDTH:
        text = "\n".join([f"{name}(", *(f"    {word}," for word in words), f"){result}"])
    # Type variables lose their underscore, and forward references their quotes.
    return re.sub(r"\b_(?=[A-Z])", "", re.sub(r"-> '(\w+)'", r"-> \1", text))


class _Text(str):
    """An annotation that `inspect` prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _attribute(kind: type, name: str) -> str:
    """Returns a property's docstring, or the string that follows an attribute's assignment."""
    if descriptor := getattr(kind, name, None):
        return _docstring(descriptor)
    ours = (base for base in kind.__mro__ if base.__module__.startswith("tpusystem."))
    for node in (node for base in ours for node in ast.walk(_definition(base))):
        body = getattr(node, "body", None)
        for statement, following in pairwise(body if isinstance(body, list) else []):
            is_assigned = re.match(rf"(self\.)?{name}( =|:)", ast.unparse(statement))
            if is_assigned and isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant):
                return str(following.value.value)
    raise ValueError(f"{kind.__name__}.{name} is public, so it needs a docstring.")


@cache
def _definition(thing: Any) -> ast.stmt:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def _docstring(thing: Any) -> str:
    if not thing.__doc__:
        raise ValueError(f"{thing!r} is public, so it needs a docstring.")
    return inspect.cleandoc(thing.__doc__)


def _code(text: str) -> str:
    return f"```python\n{text}\n```"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
