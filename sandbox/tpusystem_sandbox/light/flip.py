"""A scripted flipped bit: what the command `flip RANK TIME` makes light workers observe."""

import base64

from tpusystem.model import observations
from tpusystem.model.observations import Checksum, Observations, Sample

FLIP = "flip"

_ARRAYS = 1000
_SETS = ("s0000000001", "s0000000002")
_HOSTS_IN_A_GROUP = 64
_DEVICES = 4
_SAMPLES = observations.MOST_SAMPLES_OF_A_FUNCTION
_NAMES = observations.pack_names("\n".join(f"result[0]['scripted_{number}']" for number in range(_ARRAYS)))


def observed(rank: int, is_odd: bool, has_flipped: bool, is_detailed: bool) -> Observations:
    """As of a trainer with one set of arrays on every device, and one that is sharded over 64 hosts."""
    calls = range(1 + has_flipped, _SAMPLES + 1 + has_flipped)
    samples = [_checksums(rank, call, is_odd and call > _SAMPLES) for call in calls]
    values = {one.value for one in samples[-1]} if is_detailed else ()
    return Observations(
        samples=tuple(
            Sample("scripted", "scripted", call, call, observations.pack_checksums(checksums))
            for call, checksums in zip(calls, samples, strict=True)
        ),
        differs_within_the_host=is_odd and has_flipped,
        details={value: _details(value) for value in values},
        names=dict.fromkeys(_SETS, _NAMES) if is_detailed and rank == 0 else {},
    )


def _checksums(rank: int, call: int, is_flipped: bool) -> list[Checksum]:
    places = range(_DEVICES * (rank % _HOSTS_IN_A_GROUP), _DEVICES * (rank % _HOSTS_IN_A_GROUP + 1))
    return [
        Checksum(_SETS[0], "0", f"{call:010}", 2**_DEVICES - 1 - is_flipped),
        *[Checksum(_SETS[0], "0", "flipped", 1)] * is_flipped,
        *(
            Checksum(_SETS[1], str(place), f"{call:04}-{place:05}", 1 << at)
            for at, place in enumerate(places)
        ),
    ]


def _details(value: str) -> str:
    each = bytes(observations.DETAIL_BYTES * _ARRAYS - 1) + bytes([value == "flipped"])
    return base64.b64encode(each).decode()
