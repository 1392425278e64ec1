"""Files that ship inside the wheel. In a checkout they are links to the folders at its root."""

from pathlib import Path

CHART = (Path(__file__).parent / "chart").resolve()
EXAMPLES = (Path(__file__).parent / "examples").resolve()
