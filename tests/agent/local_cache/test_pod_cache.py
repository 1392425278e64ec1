from tpusystem_agent.local_cache.pod_cache import PodCache


def keys(cache):
    return [entry.key for entry in cache.entries()]


def test_the_least_recently_used_make_room(tmp_path):
    cache = PodCache(tmp_path, most_bytes=100_000)
    for number in range(10):
        cache.put(f"key{number}", bytes(10_000))
        cache.touch(f"key{number}", at=1 + number)
    assert cache.get("key0") == bytes(10_000)

    cache.put("new", bytes(10_000))

    assert set(keys(cache)) == {"new", "key0", *(f"key{number}" for number in range(4, 10))}


def test_the_bound_holds_over_many_processes_and_against_an_entry_that_is_too_large(tmp_path):
    for number in range(50):
        PodCache(tmp_path, most_bytes=100_000).put(f"key{number}", bytes(7_000))
    cache = PodCache(tmp_path, most_bytes=100_000)

    cache.put("huge", bytes(100_001))

    assert "key49" in keys(cache) and "huge" not in keys(cache)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 100_000


def test_a_folder_that_cannot_be_written_is_only_a_miss(tmp_path):
    (tmp_path / "file").touch()
    cache = PodCache(tmp_path / "file" / "cache")

    cache.put("key", b"code")

    assert (cache.get("key"), cache.latest_run()) == (None, ("none", 0))
