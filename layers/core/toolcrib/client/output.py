"""A run's output as an instance of a pydantic model."""

from pydantic import ValidationError
from pydantic_core import to_json

from toolcrib.errors import ToolcribError, explain
from toolcrib.operations import R
from toolcrib.runs.models import Run


class NoOutput(ToolcribError):
    """The run gave no instance of the model. It has failed, or it waits."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


def instance_of(model: type[R], run: Run) -> R:
    if run.status == "waiting":
        waits = dict.fromkeys(f"{call.tool} ({call.kind})" for call in run.pending)
        raise NoOutput(f"The run {run.id} is waiting for {', '.join(waits)}.", run)
    if run.status != "completed":
        raise NoOutput(f"The run {run.id} is {run.status}. {run.error or ''}".strip(), run)
    try:
        return model.model_validate_json(to_json(run.output))
    except ValidationError as exc:  # A model may check more than its schema says.
        cause = explain(exc.errors())
        raise NoOutput(f"The output of {run.id} is no {model.__name__}: {cause}", run) from exc
