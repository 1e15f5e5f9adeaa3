"""Tasks in SQS. Jobs resume from their own queue, so that a batch never holds up a chat."""

import json
import math
from contextlib import suppress
from dataclasses import asdict

from toolcrib.backends.aws.clients import client, translated
from toolcrib.errors import Unavailable
from toolcrib.ports import Put, Store, Task

# SQS's limit. A task that was to wait longer arrives early, which the port allows.
MAX_DELAY_S = 900


class SqsQueue:
    def __init__(self, steps_url: str, batch_url: str, store: Store) -> None:
        self._steps_url = steps_url
        self._batch_url = batch_url
        self._store = store

    def send(self, task: Task, delay_s: float = 0) -> None:
        if task.kind == "index":
            # The catalog's stream takes this row to the indexer. The sweep makes up for a loss.
            with suppress(Unavailable):
                self._store.write([Put("catalog/wake", "indexer", b"")])
        else:
            batch = task.kind == "run" and task.id.startswith("job_")
            send(self._batch_url if batch else self._steps_url, json.dumps(asdict(task)), delay_s)


def send(url: str, body: str, delay_s: float = 0, **attributes: str) -> None:
    with translated("send to SQS"):
        client("sqs").send_message(
            QueueUrl=url,
            MessageBody=body,
            DelaySeconds=min(max(math.ceil(delay_s), 0), MAX_DELAY_S),
            MessageAttributes={
                name: {"DataType": "String", "StringValue": value}
                for name, value in attributes.items()
            },
        )
