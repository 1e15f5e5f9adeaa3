import secrets

import pytest


class TestBlobs:
    @pytest.fixture
    def folder(self):
        return f"test/{secrets.token_hex(8)}"

    def test_a_value_is_absent_until_put_and_then_the_latest(self, backend, folder):
        assert backend.blobs.get(f"{folder}/a.bin") is None

        for value in (bytes(range(256)) * 4096, b""):
            backend.blobs.put(f"{folder}/a.bin", value)
            assert backend.blobs.get(f"{folder}/a.bin") == value

    def test_deleting_a_folder_spares_one_whose_name_begins_alike(self, backend, folder):
        keys = [f"{folder}/a", f"{folder}/deep/b", f"{folder}2/a"]
        for key in keys:
            backend.blobs.put(key, b"x")

        backend.blobs.delete(folder)
        backend.blobs.delete(folder)

        assert [backend.blobs.get(key) for key in keys] == [None, None, b"x"]
