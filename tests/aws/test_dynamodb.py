"""What can go wrong in DynamoDB and not in SQLite."""

import json
import secrets
from types import SimpleNamespace

import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ConnectionClosedError
from botocore.httpsession import URLLib3Session

from tests.aws.stack import aws, eventually
from tests.contract.test_store import noise
from toolcrib.backends.aws.clients import client
from toolcrib.backends.aws.rows import address
from toolcrib.errors import Conflict, Unavailable
from toolcrib.ports import ABSENT, FORMAT_VERSION, Delete, Put


@pytest.fixture
def store(backend):
    return backend.store


@pytest.fixture
def part():
    return f"test/{secrets.token_hex(8)}"


@pytest.fixture
def network():
    """Each function in `faults` takes the place of one request. `operations` lists them all."""
    network = SimpleNamespace(faults=[], operations=[])

    def send(request, event_name, **_):
        network.operations.append(event_name.rpartition(".")[2])
        return network.faults.pop(0)(request) if network.faults else None

    events = client("dynamodb").meta.events
    events.register("before-send", send)
    yield network
    events.unregister("before-send", send)
    assert network.faults == []


def lose_the_reply(request, meanwhile=lambda: None):
    assert URLLib3Session().send(request).status_code == 200
    meanwhile()
    raise ConnectionClosedError(endpoint_url=request.url)


def answer(status, body):
    raw = SimpleNamespace(stream=lambda: [json.dumps(body).encode()])
    return lambda request: AWSResponse(request.url, status, {}, raw)


def cancelled(reason):
    reasons = [{"Code": "None"}, {"Code": reason}]
    return answer(400, {"__type": "TransactionCanceledException", "CancellationReasons": reasons})


def test_a_single_write_is_no_transaction(store, part, network):
    store.write([Put(part, "k", b"", ABSENT)])
    store.write([Delete(part, "k")])

    assert network.operations == ["PutItem", "DeleteItem"]


def test_a_write_whose_reply_is_lost_is_no_conflict(store, part, network):
    network.faults.append(lose_the_reply)
    store.write([put := Put(part, "k", b"", ABSENT)])

    assert store.get(part, "k").version == put.version


def test_a_transaction_whose_reply_is_lost_is_sent_again_under_its_token(store, part, network):
    store.write([put := Put(part, "k", b"")])
    tokens = []

    def noting(then):
        return lambda r: tokens.append(json.loads(r.body)["ClientRequestToken"]) or then(r)

    # boto3 makes the second attempt, and the store the third.
    network.faults += map(noting, [lose_the_reply, cancelled("ThrottlingError"), answer(200, {})])
    store.write([Delete(part, "k", put.version)])

    assert tokens == [tokens[0]] * 3
    assert store.get(part, "k") is None


def test_a_lost_write_that_was_overwritten_has_an_unknown_outcome(store, part, network):
    network.faults.append(lambda r: lose_the_reply(r, lambda: store.write([Put(part, "k", b"2")])))

    with pytest.raises(Unavailable, match="lost"):
        store.write([Put(part, "k", b"1", ABSENT)])


def test_another_transaction_or_throttling_is_waited_out(store, part, network):
    network.faults += [cancelled("TransactionConflict"), cancelled("ThrottlingError")]
    store.write([Put(part, "a", b"", ABSENT), Put(part, "b", b"", ABSENT)])
    network.faults.append(answer(400, {"__type": "TransactionConflictException"}))
    store.write([Put(part, "c", b"", ABSENT)])

    assert [item.key for item in store.scan(part)] == ["a", "b", "c"]


def test_keys_that_a_batch_leaves_unread_are_asked_for_again(store, part, network):
    store.write([Put(part, "k", b"")])
    network.faults.append(
        lambda r: answer(
            200, {"Responses": {}, "UnprocessedKeys": json.loads(r.body)["RequestItems"]}
        )(r)
    )

    assert list(store.get_many(part, ["k"])) == ["k"]


def test_a_row_of_a_later_format_is_refused(store, part, deployed_app):
    row = address(part, "k") | {"fmt": {"N": str(FORMAT_VERSION + 1)}}
    aws("dynamodb").put_item(TableName=deployed_app.settings.table, Item=row)

    with pytest.raises(Unavailable, match="later toolcrib"):
        store.get(part, "k")


@pytest.fixture
def spills(deployed_app):
    def listed():
        reply = aws("s3").list_objects_v2(Bucket=deployed_app.settings.bucket, Prefix="spills/")
        return {found["Key"].removesuffix("/value") for found in reply.get("Contents", [])}

    before = listed()
    return lambda: listed() - before


@pytest.mark.parametrize("table", ["", "catalog/"])
def test_a_spilled_value_goes_when_its_item_is_replaced_or_deleted(store, part, spills, table):
    store.write([Put(table + part, "k", noise(500_000))])
    [first] = spills()

    store.write([Put(table + part, "k", noise(500_000, 1)), Put(part, "other", b"")])
    eventually(lambda: first not in spills())
    assert store.get(table + part, "k").value == noise(500_000, 1)

    store.write([Delete(table + part, "k")])
    eventually(lambda: not spills())


def test_an_expired_claim_takes_only_a_spill_whose_write_failed(store, part, spills, deployed_app):
    store.write([Put(part, "k", noise(500_000))])
    kept = spills()
    with pytest.raises(Conflict):
        store.write([Put(part, "k", noise(500_000, 1), ABSENT)])

    for folder in [*kept, *spills() - kept]:  # As DynamoDB does a day later.
        claim = address(folder, "claim")
        aws("dynamodb").delete_item(TableName=deployed_app.settings.table, Key=claim)

    eventually(lambda: spills() == kept)
    assert store.get(part, "k").value == noise(500_000)
