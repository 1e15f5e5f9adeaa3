"""The ports' contract, on the tables, bucket and secrets of the deployed stack."""

from tests.contract.test_blobs import TestBlobs
from tests.contract.test_secrets import TestSecrets
from tests.contract.test_store import TestStore

__all__ = ["TestBlobs", "TestSecrets", "TestStore"]
