import pytest

from tpusystem_agent.failures.stack_text import place, tidy

LIBRARY = "/usr/lib/python3.11"
PACKAGES = f"{LIBRARY}/site-packages"
AGENT = "/work/lib/tpusystem_agent"
WAITING = (f"{LIBRARY}/queue.py", "get")
BOOTSTRAP = (f"{LIBRARY}/threading.py", "_bootstrap")
MAIN = ("/code/train.py", "<module>")


def thread(*frames, current=False):
    lines = "".join(f'  File "{file}", line 7 in {function}\n' for file, function in frames)
    return f"{'Current thread' if current else 'Thread'} 0x7f01 (most recent call first):\n{lines}\n"


@pytest.mark.parametrize(
    ("dump", "expected"),
    [
        (thread(WAITING, (f"{PACKAGES}/grain/loader.py", "next"), MAIN), "<module>, train.py:7"),
        pytest.param(
            thread(
                (f"{PACKAGES}/grain/loader.py", "next"),
                (f"{PACKAGES}/trainer/data.py", "load"),
                (f"{PACKAGES}/absl/app.py", "run"),
                (f"{PACKAGES}/trainer/train.py", "<module>"),
                ("<frozen runpy>", "_run_code"),
            ),
            "load, data.py:7",
            id="an installed trainer",
        ),
        pytest.param(
            thread((f"{PACKAGES}/trainer/cli.py", "main"), ("/usr/local/bin/train", "<module>")),
            "main, cli.py:7",
            id="a console script",
        ),
        pytest.param(
            thread(WAITING, ("/code/loop.py", "steps"), BOOTSTRAP, current=True) + thread(MAIN),
            "steps, loop.py:7",
            id="another thread launches",
        ),
        pytest.param(thread((f"{PACKAGES}/jax/_src/distributed.py", "shutdown")), None, id="an exit handler"),
        ("", None),
    ],
)
def test_the_place_is_the_innermost_line_of_the_users_own_code(dump, expected):
    assert place(dump) == expected


def test_our_threads_and_frames_and_the_sandboxs_are_hidden():
    dump = (
        thread((f"{AGENT}/injected/recorder/recording.py", "_sample"))
        + thread(("/run/sandbox/python/jax_plugins/simulated_chips.py", "_watch"), BOOTSTRAP)
        + thread(("/code/data.py", "prefetch"), BOOTSTRAP) * 8
        + thread(
            (f"{AGENT}/injected/jax_internals/launch_patches.py", "call"),
            MAIN,
            (f"{AGENT}/launchers/as_python/main_module.py", "run"),
            (f"{AGENT}/launchers/runtime/runtime.py", "main"),
        )
    )

    assert tidy(dump).splitlines() == [
        "Main thread:",
        '  File "/code/train.py", line 7 in <module>',
        "Thread:",
        '  File "/code/data.py", line 7 in prefetch',
        f'  File "{LIBRARY}/threading.py", line 7 in _bootstrap',
    ]
