"""Fetching the files of a run."""

from toolcrib.access.caller import Caller
from toolcrib.bootstrap import App
from toolcrib.errors import NotFound
from toolcrib.operations import operation
from toolcrib.runs.files import File, RunFiles


@operation("GET", "/v1/runs/{id}/files/{file_id}", "agent")
def get_file(app: App, caller: Caller, id: str, file_id: str) -> File:
    """Download a file that the run's events name: an attachment, or one that a tool returned."""
    summary = app.runs.summary(caller, id, or_approver=True)
    content = RunFiles(app.backend.blobs, summary.thread, id).get(file_id)
    if content is None:
        raise NotFound(f"The run has no file {file_id[:100]!r}.")
    return File.to_download(file_id, content)
