import asyncio
import math
from types import SimpleNamespace

from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.model import curves
from tpusystem.model.curves import PackedCurves, Point
from tpusystem_operator.curve_keeper import CurveKeeper
from tpusystem_operator.facts import key_of, owner_of

SYSTEM = TPUSystem(metadata={"name": "demo"}, spec={"accelerator": "v5e"})
RUN = TPURun(metadata={"name": "train", "uid": "u"}, spec={"command": ["true"]}, status={"attempt": 60})


class ConfigMap:
    def __init__(self):
        self.data = {}

    async def find(self, _):
        return {"data": self.data} if self.data else None

    async def call(self, _method, _path, body, **_):
        self.data = {key: value for key, value in (self.data | body["data"]).items() if value}


def kept(reports):
    stored = ConfigMap()
    cache = SimpleNamespace(live_system=lambda _: SYSTEM, runs={key_of(SYSTEM): {"u": RUN}})
    keeper = CurveKeeper(stored, cache, SimpleNamespace(require=lambda: None))
    for one in reports:
        keeper.note(owner_of(SYSTEM), one)
    asyncio.run(keeper.write_all())
    return {attempt: curves.unpack(packed) for attempt, packed in curves.attempts_in(stored.data).items()}


def test_many_attempts_share_the_room_of_a_few_and_keep_their_spikes(monkeypatch):
    monkeypatch.setattr(curves, "MOST_POINTS", 100)
    packed = curves.pack({"loss": [Point(at, at, at, 9 if at == 37 else math.sin(at)) for at in range(100)]})

    attempts = kept(PackedCurves("u", attempt, packed) for attempt in range(1, 61))

    assert list(attempts) == list(range(11, 61))
    assert sum(len(one["loss"]) for one in attempts.values()) <= 9 * 100
    assert all((37, 9) in [(point.step, point.value) for point in one["loss"]] for one in attempts.values())


def test_agents_speak_only_for_their_systems_runs_and_for_attempts_that_have_begun():
    assert not kept([PackedCurves("another", 1, "AAAA"), PackedCurves("u", 61, "AAAA")])
