"""The answer to `why`."""

from tpusystem.client.diagnostics.explanation import Explanation
from tpusystem_cli.console.terminal import Styled, age, one_line, say, table, warn
from tpusystem_cli.views import findings
from tpusystem_cli.views.phases import phase_cell
from tpusystem_cli.views.run import name_culprits, show_output, show_stacks


def show_explanation(explanation: Explanation) -> None:
    subject = f"TPURun {explanation.run}" if explanation.run else f"TPUSystem {explanation.system}"
    say(Styled(subject, bold=True), "  ", phase_cell(explanation.phase))
    facts = {
        "Reason": explanation.reason != explanation.phase and explanation.reason,
        "State": explanation.message,
        "At fault": name_culprits(explanation.culprits),
        "Place": explanation.place,
        "Since": explanation.since and f"{age(explanation.since)} ago",
    }
    rows = ((name, str(value)) for name, value in facts.items() if value)
    table([*rows, *findings.rows_of(explanation.findings)], indent="  ")
    if explanation.output:
        show_output(explanation.output, explanation.reason, explanation.output_from, say)
    show_stacks(explanation.stacks, say, explanation.culprits)
    for line in explanation.warnings:
        warn(one_line(line))
