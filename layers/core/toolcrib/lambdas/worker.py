"""What the worker function does with each kind of event."""

import json
import logging
import random
from typing import Any

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)
from aws_lambda_powertools.utilities.data_classes.dynamo_db_stream_event import DynamoDBRecord
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from pydantic import ValidationError

from toolcrib.access.caller import LOCAL, QUEUE_CALLER, Caller
from toolcrib.backends.aws.cloud import MAX_MESSAGE_BYTES
from toolcrib.backends.aws.queue import send
from toolcrib.bootstrap import AwsApp
from toolcrib.errors import Conflict, Invalid, NotFound, RateLimited, explain
from toolcrib.operations.keys import KeyRequest, create_key
from toolcrib.ports import Task
from toolcrib.runs.models import RunRequest

# For saving the last step and queueing what is left.
_MARGIN_S = 20
# Jobs that were put off together come back spread over this time.
_SPREAD_S = 30
_MAX_CAUSE_CHARS = 300

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, app: AwsApp) -> None:
        self._app = app
        self._settings = app.settings

    def handle(self, event: dict[str, Any], context: Any) -> Any:
        deadline = self._app.clock() + context.get_remaining_time_in_millis() / 1000 - _MARGIN_S
        match event:
            case {"Records": [{"eventSource": "aws:sqs"}, *_]}:
                return _each(event, EventType.SQS, lambda record: self._message(record, deadline))
            case {"Records": [{"eventSource": "aws:dynamodb"}, *_]}:
                return _each(event, EventType.DynamoDBStreams, self._row_gone)
            case {"source": "aws.events"}:
                self._app.request_indexing()
                self._app.sweep()
                return None
            case {"admin_key": str(name)}:
                return self._admin_key(name)
        raise Invalid('This is no event of the worker\'s. For a key, send {"admin_key": "NAME"}.')

    def _message(self, record: SQSRecord, deadline: float) -> None:
        queue_name = record.event_source_arn.rpartition(":")[2]
        if queue_name == self._settings.jobs_queue_url.rpartition("/")[2]:
            self._job(record, deadline)
        else:
            self._app.work(Task(**json.loads(record.body)), deadline)

    def _job(self, record: SQSRecord, deadline: float) -> None:
        # A job that was put off is a new message, but still the same job.
        put_off = record.message_attributes["toolcrib_job_id"]
        job_id = (put_off and put_off.string_value) or record.message_id
        caller = Caller(name=QUEUE_CALLER, role="agent", tools=self._settings.queue_tools)
        try:
            request = RunRequest.model_validate_json(record.body.removeprefix("\ufeff"))
            if request.wait_seconds and "wait_seconds" in request.model_fields_set:
                raise Invalid("wait_seconds: nothing waits for a job's reply. Use reply_to.")
            key = request.idempotency_key or job_id
            run = self._app.runs.start(caller, request.model_copy(update={"idempotency_key": key}))
        except RateLimited as exc:
            # Failing the message would use up its receives, and it would end as a dead letter.
            delay_s = exc.retry_after_s + random.uniform(0, _SPREAD_S)
            send(self._settings.jobs_queue_url, record.body, delay_s, toolcrib_job_id=job_id)
            log.info("job put off", extra={"job_id": job_id, "metric": "JobsPutOff"})
        except ValidationError as exc:
            self._refuse(record, job_id, explain(exc.errors()))
        except (Invalid, NotFound) as exc:
            self._refuse(record, job_id, str(exc))
        else:
            log.info("job accepted", extra={"job_id": job_id, "run_id": run.id})
            # Here and not through a queue, so that this mapping's limit holds a batch back.
            self._app.work(Task("run", run.id), deadline)

    def _refuse(self, record: SQSRecord, job_id: str, cause: str) -> None:
        # A body of the greatest size has to make room for the cause.
        body = record.body.encode()[:MAX_MESSAGE_BYTES].decode(errors="ignore")
        # The cause may quote a field's name, and SQS refuses control characters.
        cause = cause.encode("unicode_escape").decode()[:_MAX_CAUSE_CHARS]
        send(self._settings.jobs_dead_letter_url, body, cause=cause, toolcrib_job_id=job_id)
        log.warning("job refused", extra={"job_id": job_id})

    def _row_gone(self, record: DynamoDBRecord) -> None:
        self._app.store.rows.release(record.raw_event["dynamodb"].get("OldImage", {}))

    def _admin_key(self, name: str) -> dict[str, str]:
        """Whoever may invoke the worker owns the stack, so this also makes up for a lost key."""
        try:
            made = create_key(self._app, LOCAL, KeyRequest(name=name, role="admin"))
        except Conflict:
            return {"error": f"{name!r} has a key. If it is lost, send another name as admin_key."}
        log.info("admin key made", extra={"key_name": name})
        return {"key": made.key}


def _each(event: dict[str, Any], kind: EventType, handle: Any) -> Any:
    """Handle the records one by one, and report those that failed so that only they come again."""

    def logged(record: Any) -> None:
        try:
            handle(record)
        except Exception:
            log.exception("record failed")
            raise

    processor = BatchProcessor(kind, raise_on_entire_batch_failure=False)
    return process_partial_response(event, logged, processor)
