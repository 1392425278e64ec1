"""How often, and at what sizes, the benchmarks measure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BenchSettings:
    repeats: int = 5
    scale_repeats: int = 5
    """Applies to what takes a minute or more: placing the large system's pods, or a whole sweep."""
    hosts: tuple[int, int] = (230, 2304)
    fleet_hosts: int = 12_000
    fleet_repeats: int = 1
    systems: int = 500
    other_pods: int = 10_000
    turns: int = 40
    series: int = 10
    rest_seconds: int = 30
    copy_mebibytes: int = 1024
    swept_runs: int = 200
    queued_runs: int = 5000
    log_lines: int = 1_000_000
    queue_systems: int = 100
    pace_seconds: int = 680
    """The turns with checkpoints must add up to over five minutes, to include a save to storage."""
    spot_minutes: int = 480
    findings_seconds: int = 180
