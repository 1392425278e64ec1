from concurrent.futures import ThreadPoolExecutor

import pytest

from tpusystem import number_of_shards, shard_context


def test_the_number_holds_only_in_its_block_and_its_thread():
    with shard_context(8), ThreadPoolExecutor() as other:
        assert number_of_shards() == 8
        assert other.submit(number_of_shards).result() is None
    assert number_of_shards() is None


def test_nesting_is_refused_and_leaves_the_outer_number():
    with shard_context(8):
        with pytest.raises(RuntimeError, match="cannot nest"), shard_context(2):
            pass
        assert number_of_shards() == 8


def test_an_exception_resets_the_number():
    with pytest.raises(KeyError), shard_context(8):
        raise KeyError
    assert number_of_shards() is None
