import json
import random
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from toolcrib.errors import Conflict
from toolcrib.ports import ABSENT, MAX_WRITES, Delete, Item, Put


def noise(size, seed=0):
    """Bytes that do not compress."""
    return random.Random(seed).randbytes(size)


class TestStore:
    @pytest.fixture
    def store(self, backend):
        return backend.store

    @pytest.fixture(params=["", "catalog/"], ids=["plain", "catalog"])
    def part(self, request):
        return f"{request.param}test/{secrets.token_hex(8)}"

    @pytest.mark.parametrize(
        "value",
        [
            b"",
            bytes(range(256)),
            json.dumps({"z": 0.1, "a": [1e-7, 1.0, 10**40], "m": "é" * 2000}).encode(),
            noise(500_000),
        ],
        ids=["empty", "binary", "schema", "over-400-KB"],
    )
    def test_a_value_comes_back_byte_for_byte_from_every_read(self, store, part, value):
        store.write([put := Put(part, "k", value)])

        item = Item("k", value, put.version)
        assert store.get(part, "k") == item
        assert store.get_many(part, ["k"]) == {"k": item}
        assert store.scan(part) == [item]

    def test_a_transaction_may_hold_more_than_4_mb(self, store, part):
        values = {f"{n:02}": noise(300_000, n) for n in range(15)}

        store.write([Put(part, key, value) for key, value in values.items()])

        assert {item.key: item.value for item in store.scan(part)} == values
        assert {key: item.value for key, item in store.get_many(part, values).items()} == values

    @pytest.mark.parametrize("key", ["missing", "", "k" * 5000], ids=["plain", "empty", "long"])
    def test_a_key_that_was_never_written_is_absent(self, store, part, key):
        assert store.get(part, key) is None
        assert store.get(part + key, "k") is None
        assert store.get_many(part, [key]) == {}
        assert store.scan(part + key, after=key) == []

    def test_many_keys_are_read_at_once_with_repeats_and_gaps(self, store, part):
        keys = [f"{n:03}" for n in range(230)]
        for start in range(0, len(keys), MAX_WRITES):
            store.write([Put(part, key, key.encode()) for key in keys[start : start + MAX_WRITES]])

        found = store.get_many(part, [*keys, "000", "nothing"])

        assert {key: item.value.decode() for key, item in found.items()} == {k: k for k in keys}
        assert store.get_many(part, []) == {}

    def test_a_scan_keeps_to_its_bounds_and_limit_in_utf8_order(self, store, part):
        keys = ["A", "a", "a/1", "ab", "b", "é", "\uff5e", "😀"]
        store.write([Put(part, key, b"") for key in reversed(keys)] + [Put(f"{part}x", "a0", b"")])
        rng = random.Random(1)

        for _ in range(40):
            after = rng.choice(["", "aa", "a" * 2000, *keys])
            before = rng.choice([None, "", "c", "b" * 2000, *keys])
            limit, reverse = rng.choice([None, 1, 3]), rng.random() < 0.5
            found = store.scan(part, after=after, before=before, limit=limit, reverse=reverse)

            inside = [key for key in keys if after < key and (before is None or key < before)]
            assert [item.key for item in found] == inside[:: -1 if reverse else 1][:limit]

    def test_several_partitions_are_read_as_one(self, store, part):
        homes = {f"{n:02}": f"{part}-{n * n % 5}" for n in range(30)}
        store.write([Put(home, key, key.encode()) for key, home in homes.items()])
        partitions = [f"{part}-{n}" for n in range(5)]

        def keys(**bounds):
            return [item.key for item in store.scan_across(partitions, **bounds)]

        assert keys() == sorted(homes)
        assert keys(after="03", limit=4) == ["04", "05", "06", "07"]
        assert keys(before="20", limit=3, reverse=True) == ["19", "18", "17"]
        found = store.get_across(homes | {"00": f"{part}-1", "nothing": part})
        assert {key: item.value.decode() for key, item in found.items()} == {
            key: key for key in homes if key != "00"
        }

    def test_an_item_tells_when_it_expires(self, store, part):
        later = time.time() + 600
        store.write([Put(part, "k", b"", expires_at=later)])

        assert store.get(part, "k").expires_at == pytest.approx(later, abs=1)

    def test_a_scan_goes_on_past_a_megabyte(self, store, part):
        store.write([Put(part, f"{n:02}", noise(30_000, n)) for n in range(50)])

        assert [item.key for item in store.scan(part, limit=45)] == [f"{n:02}" for n in range(45)]

    @pytest.mark.parametrize("others", [0, 1], ids=["alone", "in-a-transaction"])
    def test_a_write_happens_only_if_its_version_holds(self, store, part, others):
        def write(change):
            store.write([change, *[Put(part, "other", b"")] * others])

        write(first := Put(part, "k", b"1", ABSENT))
        write(second := Put(part, "k", b"2", first.version))
        for stale in (
            second,
            Put(part, "k", b"3", ABSENT),
            Put(part, "new", b"3", first.version),
            Delete(part, "k", first.version),
            Delete(part, "k", ABSENT),
            Delete(part, "new", first.version),
        ):
            with pytest.raises(Conflict):
                write(stale)

        assert store.get(part, "k").value == b"2"
        write(Delete(part, "k", second.version))
        write(Delete(part, "k", ABSENT))
        write(Delete(part, "k"))
        assert store.get(part, "k") is None

    def test_a_failed_transaction_changes_nothing_in_any_partition(self, store, part):
        other = f"test/{secrets.token_hex(8)}"
        store.write([Put(part, "kept", noise(500_000)), Put(other, "guard", b"")])

        with pytest.raises(Conflict):
            store.write(
                [Put(part, "kept", noise(500_000, 1)), Put(other, "guard", b"", if_version=ABSENT)]
            )

        assert store.get(part, "kept").value == noise(500_000)

    def test_a_transaction_is_limited_to_distinct_items(self, store, part):
        store.write([])
        for keys in (["k", "k"], map(str, range(MAX_WRITES + 1))):
            with pytest.raises(ValueError, match="distinct"):
                store.write([Put(part, key, b"") for key in keys])

    def test_one_of_several_racing_writers_wins(self, store, part):
        def race(n):
            try:
                store.write([Put(part, "lock", b"", ABSENT), Put(part, f"by-{n}", b"")])
            except Conflict:
                return False
            return True

        with ThreadPoolExecutor(8) as pool:
            won = list(pool.map(race, range(8)))

        assert [item.key for item in store.scan(part)] == [f"by-{won.index(True)}", "lock"]
        assert won.count(True) == 1

    def test_a_counter_loses_nothing_in_a_race(self, store):
        part, later = f"test/{secrets.token_hex(8)}", time.time() + 600
        assert store.add(part, "n", 0, later) == 0

        with ThreadPoolExecutor(8) as pool:
            totals = list(pool.map(lambda _: store.add(part, "n", 2, later), range(16)))

        assert sorted(totals) == list(range(2, 34, 2))
        assert store.add(part, "n", -2, later) == store.add(part, "n", 0, later) == 30
