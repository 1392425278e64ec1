"""As on a laptop: one process, which has joined nobody."""

import contextlib
import random
import shutil
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax.training.train_state import TrainState

import tpusystem
from tpusystem.program.checkpointing import pace

pytestmark = pytest.mark.slow


class Killed(Exception):
    pass


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def memory(tmp_path, monkeypatch):
    (folder := tmp_path / "memory").mkdir()
    monkeypatch.setenv("TPUSYSTEM_LOCAL_CHECKPOINT_DIR", str(folder))
    monkeypatch.setattr(pace, "_GROWTH", 0)
    return folder


def train(until, is_killed=False, force=(), **options):
    """Returns the step that it restored."""
    with contextlib.suppress(Killed), tpusystem.checkpoints(**options) as checkpoints:
        first, state = checkpoints.restore({"w": jnp.zeros(300)})
        assert state["w"].tolist() == [first] * 300
        for step in range(first + 1, until + 1):
            checkpoints.save(step, state := {"w": state["w"] + 1}, force=step in force)
            if checkpoints._memory:
                checkpoints._memory.wait()
                checkpoints._storage.wait()
        if is_killed:
            raise Killed
    return first


def stored(folder):
    return sorted(path.name for path in (folder / "checkpoints").iterdir())


def test_the_last_step_is_in_storage_where_plain_orbax_reads_it(here):
    assert (train(5), train(7), train(7)) == (0, 5, 7)

    with ocp.CheckpointManager(here / "checkpoints") as manager:
        state = manager.restore(manager.latest_step(), args=ocp.args.StandardRestore({"w": jnp.zeros(300)}))
    assert (state["w"][0], stored(here)) == (7, ["5", "7"])


def test_a_checkpoint_of_plain_orbax_is_restored_and_never_deleted(here):
    with ocp.CheckpointManager(here / "checkpoints") as manager:
        manager.save(3, args=ocp.args.StandardSave({"w": jnp.full(300, 3.0)}))

    assert (train(6, force=[4, 5], keep=1), stored(here)) == (3, ["3", "6"])


def test_a_step_that_is_only_in_memory_reaches_storage_even_if_nothing_is_left_to_train(here, memory):
    train(4, is_killed=True)

    assert (stored(here), train(4), stored(here)) == (["1"], 4, ["1", "4"])
    assert not list(memory.glob("*/*"))


@pytest.mark.parametrize("place", ["memory", "storage"])
def test_flax_goes_on_with_the_same_types_and_without_tracing_again(request, place):
    if place == "memory":
        request.getfixturevalue("memory")
    traces, optimizer = [], optax.adam(0.1)

    def new_state():
        params = {"w": jnp.ones(3, jnp.bfloat16)}
        return TrainState.create(apply_fn=None, params=params, tx=optimizer), jax.random.key(0), np.arange(2)

    @jax.jit
    def update(model, key):
        traces.append(1)
        noise = {"w": jax.random.normal(key, (3,), jnp.bfloat16)}
        return model.apply_gradients(grads=noise), jax.random.split(key)[0]

    def attempt(until):
        with contextlib.suppress(Killed), tpusystem.checkpoints() as checkpoints:
            first, (model, key, seen) = checkpoints.restore(new_state())
            for step in range(first, until):
                model, key = update(model, key)
                seen += 1
                checkpoints.save(step + 1, (model, key, seen), force=place == "storage")
                if checkpoints._memory:
                    checkpoints._memory.wait()
            raise Killed
        return first, model.params["w"].tolist(), int(model.step), seen.tolist()

    _, *undisturbed = attempt(4)
    shutil.rmtree("checkpoints"), shutil.rmtree("memory/.", ignore_errors=True)
    attempt(2)

    assert attempt(4) == (2, *undisturbed)
    assert len(traces) == 1


def test_an_abstract_state_and_a_bare_array_are_enough():
    abstract = jax.ShapeDtypeStruct((3,), jnp.float32)
    with tpusystem.checkpoints() as checkpoints:
        assert checkpoints.restore(abstract) == (0, abstract)
        checkpoints.save(1, jnp.ones(3))

    with tpusystem.checkpoints() as checkpoints:
        assert checkpoints.restore(abstract)[1].tolist() == [1, 1, 1]


def test_what_is_saved_at_the_end_is_the_state_and_the_position_of_the_last_call():
    class Shuffler(random.Random):
        state_dict, load_state_dict = random.Random.getstate, random.Random.setstate

    data, state = Shuffler(0), {"w": np.zeros(1)}
    with tpusystem.checkpoints(data=data) as checkpoints:
        checkpoints.restore(state)
        checkpoints.save(1, state)
        checkpoints.save(2, state)
        state["w"] += 1
        following = data.random()

    with tpusystem.checkpoints(data=(data := Shuffler(1))) as checkpoints:
        first, state = checkpoints.restore(state)
    assert (first, state["w"].tolist(), data.random()) == (2, [0], following)


def test_sigterm_saves_at_once_and_is_no_success(here):
    with pytest.raises(SystemExit) as stop, tpusystem.checkpoints() as checkpoints:
        checkpoints.restore({"w": jnp.zeros(300)})
        for step in range(1, 10):
            checkpoints.save(step, {"w": jnp.full(300, float(step))})
            if step == 3:
                signal.raise_signal(signal.SIGTERM)

    assert (stop.value.code, train(0), signal.getsignal(signal.SIGTERM)) == (143, 4, signal.SIG_DFL)


def damage(folder, how):
    for path in folder.glob("default/ocdbt.process_0/d/*"):
        path.unlink() if how == "missing" else path.write_bytes(path.read_bytes()[:10])
    for path in folder.glob("default/d/*"):
        path.unlink() if how == "missing" else path.write_bytes(path.read_bytes()[:10])


@pytest.mark.parametrize("how", ["missing", "cut short"])
def test_a_torn_checkpoint_in_storage_is_set_aside_and_said_to_be(here, capsys, how):
    train(5)
    damage(here / "checkpoints/5", how)

    assert train(6) == 1
    assert "restored step 1: step 5 in storage cannot be read" in capsys.readouterr().err
    assert [name[:12] for name in stored(here)] == ["1", "6", "unreadable-5"]


def test_if_none_can_be_read_it_does_not_start_over(here):
    train(1)
    damage(here / "checkpoints/1", "missing")

    with pytest.raises(RuntimeError, match=r"No checkpoint in .* can be read"):
        train(2)
    assert stored(here) == ["1"]


def test_a_save_to_storage_that_was_cut_short_is_ignored_and_cleared(here):
    train(2)
    shutil.copytree(here / "checkpoints/2", here / "checkpoints/9.orbax-checkpoint-tmp")

    assert (train(3), stored(here)) == (2, ["2", "3"])


def test_another_runs_copy_is_never_restored(memory, capsys):
    train(2, is_killed=True, directory="mine")
    [mine] = memory.iterdir()
    train(9, is_killed=True, directory="theirs")
    [theirs] = memory.glob("*/9-*")
    shutil.copy(theirs, mine)

    assert train(0, directory="mine") == 2
    assert "step 9 in the memory of process 0 is of another run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("state", "difference"),
    [
        ({"w": jnp.zeros(4)}, r"state\['w'\] is float32\[300\] there, and float32\[4\] in the state"),
        ({"w": jnp.zeros(300), "b": 0}, r"state\['b'\] is missing there, and number in the state"),
    ],
)
def test_another_models_checkpoints_are_an_error_and_stay(here, memory, state, difference):
    train(3, is_killed=True)

    with pytest.raises(ValueError, match=difference), tpusystem.checkpoints() as checkpoints:
        checkpoints.restore(state)

    assert train(0) == 3


def test_a_folder_with_room_for_one_copy_is_used_again_once_storage_has_overtaken_it(memory, monkeypatch):
    monkeypatch.setenv("TPUSYSTEM_LOCAL_CHECKPOINT_BYTES", "5000")

    train(4, is_killed=True, force=[3])

    assert [path.name[0] for path in memory.glob("*/*")] == ["3"]


def test_a_folder_that_cannot_be_written_costs_the_save_and_not_the_run(here, memory, capsys):
    memory.rmdir()

    assert (train(3), stored(here)) == (0, ["1", "3"])
    assert capsys.readouterr().err.count("could not save a checkpoint in") == 1


def test_arrays_that_a_later_step_has_used_up_are_no_success():
    with pytest.raises(RuntimeError, match="Step 2 cannot be saved"), tpusystem.checkpoints() as checkpoints:
        checkpoints.restore(state := jnp.zeros(3))
        checkpoints.save(1, state)
        checkpoints.save(2, state)
        state.delete()


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda one: one.save(1, 0), "Call `save` after `restore`"),
        (lambda one: one.restore({}), "nothing to save"),
        (lambda one: one.restore({"name": "text"}), r"state\['name'\] is a str"),
        (lambda one: [one.restore([0]), one.save(1, [0, 1])], r"differs .* in state\[1\]"),
        (lambda one: [one.restore([0]), one.save(1, [np.ones(2)])], r"state\[0\] has the shape \[2\]"),
        (lambda one: [one.restore([0]), one.save(2, [0]), one.save(1, [0])], "after step 2"),
        (lambda _: tpusystem.checkpoints(data=iter([])), "cannot say where it stands"),
        (lambda _: tpusystem.checkpoints(keep=0), "keep is 0"),
    ],
)
def test_misuse_is_named(misuse, words):
    with pytest.raises(Exception, match=words), tpusystem.checkpoints() as checkpoints:
        misuse(checkpoints)


@pytest.mark.parametrize("is_in_storage", [False, True])
def test_another_state_for_the_last_step_is_refused_however_far_its_save_has_come(is_in_storage):
    with pytest.raises(ValueError, match="Save this one as step 3"), tpusystem.checkpoints() as checkpoints:
        checkpoints.restore({"w": jnp.zeros(300)})
        checkpoints.save(1, {"w": jnp.full(300, 1.0)})
        checkpoints.save(2, {"w": jnp.full(300, 2.0)}, force=is_in_storage)
        checkpoints.save(2, {"w": jnp.full(300, -2.0)}, force=True)

    assert train(2) == 2


def test_the_same_state_in_new_arrays_may_be_forced_again(here):
    def state():
        return {"w": jnp.full(3, jnp.nan), "key": jax.random.key(1), "seen": np.arange(2), "step": 1}

    with tpusystem.checkpoints() as checkpoints:
        checkpoints.restore(state())
        checkpoints.save(1, state())
        checkpoints.save(1, state(), force=True)

    assert stored(here) == ["1"]


@pytest.mark.parametrize("is_a_run", [False, True])
def test_outside_a_run_a_restore_says_how_to_start_from_nothing(here, capsys, monkeypatch, is_a_run):
    if is_a_run:
        monkeypatch.setenv("TPUSYSTEM_RUN_NAME", "train")

    assert (train(1), train(1)) == (0, 1)

    assert (f"remove {here / 'checkpoints'}." in capsys.readouterr().err) != is_a_run
