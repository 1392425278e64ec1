"""`SameData`: hosts that hold different parts of a batch, and feed the same rows."""

from collections import Counter
from collections.abc import Sequence

from tpusystem.api.watching import Finding
from tpusystem.model.findings import FindingReason
from tpusystem_operator.decisions.findings.common import finding
from tpusystem_operator.decisions.findings.moments import Moment

# One batch can be padding, as at the end of an epoch.
_FEWEST_BATCHES = 2


def find(moments: Sequence[Moment], hosts: int) -> Finding | None:
    repeats: Counter[str] = Counter()
    for moment in moments:
        batches = [sample.batch for _, sample in moment.samples if sample.batch]
        parts = len({batch.place for batch in batches})
        different = len({batch.content for batch in batches})
        if len(batches) < hosts:
            continue
        sample = moment.first
        repeats[sample.key] = repeats[sample.key] + 1 if 2 * different <= parts else 0
        if repeats[sample.key] >= _FEWEST_BATCHES:
            who = "All hosts" if different == 1 else f"Groups of {hosts // different} hosts"
            rows = batches[0].rows
            message = (
                f"{who} feed the same rows to {sample.function}, in {batches[0].name}, so the real batch "
                f"size is {rows * different // parts:,} and not {rows:,}. Have each host read its own part "
                "of the data, by jax.process_index() and jax.process_count()."
            )
            return finding(FindingReason.SAME_DATA, message, launch=sample.launch)
    return None
