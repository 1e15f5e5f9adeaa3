"""The checks of tests/upgrade, on the rows and objects that release 0.1.0 wrote to AWS."""

import secrets
from dataclasses import replace

import pytest

from tests.aws.stack import aws
from tests.upgrade import recording
from tests.upgrade.test_migration import TestOverlap
from tests.upgrade.test_stored import TestStored
from tests.upgrade.upgraded import Clock, client, outside, upgraded
from toolcrib.backends.local.queue import ThreadQueue
from toolcrib.backends.local.secrets import EnvironmentSecrets
from toolcrib.bootstrap import App, AwsApp
from toolcrib.settings import AwsSettings

__all__ = ["TestOverlap", "TestStored", "client", "outside", "upgraded"]

pytestmark = pytest.mark.on_ministack


class InProcess(App):
    """The functions' store and bucket, with threads for workers, which share the test's clock."""

    def __init__(self, settings, clock):
        self._queue = ThreadQueue(
            lambda task: self.work(task, clock() + 900), lambda task: task.kind
        )
        backend = replace(
            AwsApp(settings).backend,
            queue=self._queue,
            secrets=EnvironmentSecrets(),
            own_secrets=EnvironmentSecrets("TOOLCRIB_"),
        )
        super().__init__(settings, backend, clock)
        self.owners.serve = lambda: None  # `serve` claims a local home's runs. A stack has none.

    def close(self):
        self._queue.close()
        self.targets.close()


@pytest.fixture
def recorded_tables():
    """Tables and a bucket of this test's own, as the release left them. No stack is deployed."""
    name = f"upgrade-{secrets.token_hex(4)}"
    places = {"table": name, "catalog_table": f"{name}-catalog", "bucket": name}
    recording.load_aws(aws("dynamodb"), aws("s3"), **places)
    yield places
    for table in (places["table"], places["catalog_table"]):
        aws("dynamodb").delete_table(TableName=table)


@pytest.fixture
def open_recorded(recorded_tables, outside, claude, monkeypatch):
    """Return a function that builds an app on the recorded data, as a new process would."""
    monkeypatch.setenv("ANTHROPIC_BASE_URL", claude.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", claude.api_key)
    claude.requests.clear()
    unused = {name: "-" for name, field in AwsSettings.model_fields.items() if field.is_required()}
    clock = Clock()
    return lambda: InProcess(AwsSettings(**unused | recorded_tables), clock)


@pytest.fixture
def stored_results(recorded_tables):
    place = {"Bucket": recorded_tables["bucket"], "Prefix": "results/"}
    return lambda: aws("s3").list_objects_v2(**place).get("Contents", [])


def test_the_rows_that_the_release_reads_first_get_a_format_that_it_refuses(
    open_recorded, recorded_tables
):
    def formats(table, partition):
        query = {"KeyConditionExpression": "pk = :pk", "TableName": recorded_tables[table]}
        reply = aws("dynamodb").query(**query, ExpressionAttributeValues={":pk": {"S": partition}})
        return [row["fmt"]["N"] for row in reply["Items"]]

    open_recorded().journal.summaries.get("any")

    assert set(formats("table", "keys")) == {"2"}
    assert formats("table", "alarms")[0] == formats("catalog_table", "catalog/log")[-1] == "2"
    assert set(formats("table", "runs")) == {"1"}  # Its workers may still need these.
