"""A stored row may hold fields of a later release. Input may not."""

import json

import pytest

from tests.unit.catalog.samples import tool
from toolcrib.access.caller import LOCAL
from toolcrib.catalog.admit import admit
from toolcrib.errors import Invalid
from toolcrib.ports import Put

PLACES = ["", "auth", "original", "target", "target.body", "target.parameters.id"]
DEFINITION = tool(
    "get order",
    auth={"type": "bearer", "secret": "shop"},
    target={
        "type": "http",
        "url": "https://example.com/orders",
        "parameters": {"id": {"place": "query"}},
        "body": {"required": True},
    },
)


def with_unknown_field(place):
    fields = part = admit(DEFINITION).model_dump(mode="json")
    for key in filter(None, place.split(".")):
        part = part[key]
    part["colour"] = "red"
    return fields


@pytest.mark.parametrize("place", PLACES)
def test_a_stored_tool_with_an_unknown_field_is_read(app, place):
    fields = with_unknown_field(place)
    app.backend.store.write([Put("catalog/tools", fields["name"], json.dumps(fields).encode())])

    assert app.catalog.get(fields["name"], LOCAL).model_dump() == admit(DEFINITION).model_dump()


@pytest.mark.parametrize("place", PLACES)
def test_a_definition_with_an_unknown_field_is_refused(place):
    with pytest.raises(Invalid, match="colour"):
        admit(with_unknown_field(place))
