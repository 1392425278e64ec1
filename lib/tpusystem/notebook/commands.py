"""The `%` lines that are about the session, and so are carried out here and not on the hosts."""

from tpusystem.client.session.session import Session
from tpusystem.model.errors import listed


def _sync(session: Session) -> None:
    changed = session.sync()
    session.listener.output(f"Synced {listed(changed)}.\n" if changed else "No file has changed.\n", False)


COMMANDS = {"sync": _sync, "restart": Session.restart}


def carry_out_leading(session: Session, cell: str) -> str:
    """Runs the commands that begin a cell, and blanks their lines so that tracebacks' numbers stay right."""
    lines = cell.split("\n")
    for number, line in enumerate(map(str.strip, lines)):
        if line.startswith("%") and line[1:] in COMMANDS:
            COMMANDS[line[1:]](session)
            lines[number] = ""
        elif line and not line.startswith("#"):
            break
    return "\n".join(lines)
