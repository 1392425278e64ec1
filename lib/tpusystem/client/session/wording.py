"""Says which hosts raised what, and which left the others waiting."""

from collections.abc import Callable, Sequence

from tpusystem.client.session.errors import Raised
from tpusystem.model.worker_ranges import as_ranges
from tpusystem.remote.packets import Packet

VARIABLES_ARE_GONE = "All variables are gone, and the next cell starts afresh."

_MOST_KINDS = 8


def raised_in(packet: Packet) -> list[Raised]:
    return [
        Raised(tuple(error["processes"]), error["name"], error["message"], error["traceback"])
        for error in packet["errors"]
    ]


class Wording:
    def __init__(self, hosts: int, node_of: Callable[[int], str | None]) -> None:
        self._hosts = hosts
        self._node_of = node_of

    def summary(self, raised: Raised) -> str:
        first_line = raised.message.strip().partition("\n")[0]
        return f"{self._who(raised.processes)} raised {raised.name}" + (
            f": {first_line}" if first_line else ""
        )

    def report(self, all_raised: Sequence[Raised]) -> str:
        parts = [f"{self.summary(one)}\n{one.traceback}".strip() for one in all_raised[:_MOST_KINDS]]
        if rest := [process for one in all_raised[_MOST_KINDS:] for process in one.processes]:
            parts.append(f"{self._who(sorted(rest))} raised yet other errors.")
        return "\n\n".join(parts)

    def left_waiting(self, missing: Sequence[int], waiting: Sequence[int], raised: Sequence[Raised]) -> str:
        names = sorted({one.name for one in raised if set(one.processes) & set(missing)})
        how = f"raised {' or '.join(names)}" if names else "finished the cell"
        others = self._who(waiting)
        return (
            f"{self._who(missing)} {how}, and left {others[0].lower()}{others[1:]} waiting in a collective. "
            f"Only a restart frees them. {VARIABLES_ARE_GONE}\n\n{self.report(raised)}"
        ).strip()

    def _who(self, processes: Sequence[int]) -> str:
        if len(processes) == self._hosts > 1:
            return f"All {self._hosts} processes"
        if len(processes) > 1:
            return f"Processes {as_ranges(map(str, processes))}"
        node = self._node_of(processes[0]) if processes else None
        return f"Process {processes[0]}" + (f" (node {node})" if node else "") if processes else "A process"
