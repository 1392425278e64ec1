"""`tpusystem-operator`. Every installation has this command, also one that lacks the operator's packages."""

import sys

from tpusystem import extras, platforms


def main() -> None:
    if platforms.WINDOWS:
        sys.exit("Error: The operator does not run on Windows. Install its chart in a cluster.")
    if not extras.is_installed("operator"):
        sys.exit(f"Error: {extras.missing_message('The operator', 'operator')}")
    from tpusystem_operator import main as operator

    operator.main()
