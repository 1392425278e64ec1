"""Advice about a system's spec that is valid, but may not do what its author wants."""

from tpusystem.api import advice
from tpusystem.api.system_spec import SystemSpec
from tpusystem.api.validation import check_system
from tpusystem_cli.console import terminal


def advise(name: str, spec: SystemSpec) -> None:
    shape = check_system(spec)
    if form := advice.on_the_form(spec, shape):
        terminal.note(f"TPUSystem {name}: {form}")
    for warning in advice.on_gke(spec, shape):
        terminal.warn(f"TPUSystem {name}: {warning}")
