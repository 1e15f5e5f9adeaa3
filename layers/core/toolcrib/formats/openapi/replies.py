"""What a document says of an operation's successful replies."""

from toolcrib.catalog.tool import Json
from toolcrib.catalog.values import whole_text
from toolcrib.formats.openapi.document import mapping
from toolcrib.formats.shape import Shapes
from toolcrib.targets.http.encoding import essence, is_json

_MAX_HEADERS = 50


def reply_fields(operation: Json, shapes: Shapes) -> Json:
    """Return a tool's `returns` and `result_headers`, where the operation has them."""
    responses = {str(status): each for status, each in mapping(operation.get("responses")).items()}
    # `default` mostly describes errors, unless it is all that there is.
    successes = sorted(status for status in responses if status.startswith("2")) or ["default"]
    replies = [shapes.resolved(responses.get(status)) for status in successes]
    found = (shapes.of(schema) for reply in replies for schema in _schemas(reply))
    names = {str(name).lower() for reply in replies for name in mapping(reply.get("headers"))}
    fields = {
        "returns": next(filter(None, found), ""),
        "result_headers": [whole_text(name) for name in sorted(names)[:_MAX_HEADERS]],
    }
    return {key: value for key, value in fields.items() if value}


def _schemas(reply: Json) -> list[object]:
    """Swagger 2 has one schema for a reply, and OpenAPI 3 one for each media type."""
    return [reply.get("schema")] + [
        mapping(media).get("schema")
        for media_type, media in mapping(reply.get("content")).items()
        if is_json(str(media_type)) or essence(str(media_type)) == "*/*"
    ]
