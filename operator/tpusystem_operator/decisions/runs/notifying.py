"""Notes in a run's status which channels are to hear of it. One that ended before is never announced."""

from tpusystem.api.notifications import Notifications
from tpusystem_operator.channels import Settings
from tpusystem_operator.decisions.runs import waiting, warnings
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state.draft import RunsDraft
from tpusystem_operator.reasons import EventReason, Remark


def choose_channels(draft: RunsDraft, settings: Settings) -> None:
    """Call it last, so that it mostly adds to writes that are made anyway."""
    for run in draft.runs_in_order:
        namespace, named = run.metadata.namespace, run.spec.notify
        # Somebody is at a session's keyboard.
        if run.status.notifications or not (named or settings.channels) or (run.spec.session and not named):
            continue
        channels, warning = settings.chosen_by(namespace, named), settings.warning_for(namespace, named)
        if (channels or warning) and (
            run.metadata.uid in draft.run_writes or not waiting.has_written_enough(draft)
        ):
            amend(draft, run, notifications=Notifications(channels=channels))
            warnings.add(draft, run, [Remark(EventReason.UNKNOWN_CHANNEL, warning)] if warning else [])
