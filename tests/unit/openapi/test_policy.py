"""Which operations run without approval."""

import pytest

from .documents import document, only_tool, parameter


def judged(line):
    """Convert "path | operationId | summary", of which the last two may be left out."""
    path, name, summary = [part.strip() for part in f"{line}||".split("|")][:3]
    return only_tool(document(f"GET {path}", operationId=name, summary=summary))


ACTING = """
    /#Action=DeleteDBCluster | GET_DeleteDBCluster
    /#Action=FailoverDBCluster | GET_FailoverDBCluster
    /door/open
    /door/open | getDoorOpen
    /door/open | door_open_get
    /door/open | open_door_door_open_get | Open Door
    /door/open | | Returns the new state.
    /alarm/disarm | getDisarm
    /db/migrate | migrateUsingGET_1
    /users/{id}/loeschen
    /users/{id}/loeschen | GetUsersIdLoeschen
    /users/{id} | getUser | Deletes the user
    /users/{id} | getUser | Löscht den Benutzer
    /users/{id} | | 删除用户
    /users/{id} | ostraciseUser
    /disks/{id} | getDisk | Defragment disk
    /notes/{id} | getNote | Fetch a note and burn it
    /queue/next | getNext | Gets the next message. This also removes it from the queue.
    /counter | getAndIncrement
    /users | get_or_create_user
    /mail/{id}/read
    /list/rebuild | rebuild_list
    /rebuild-indexes
    /delete/users/{id}
    /deleteusers
    /valve/{state}
    /cmd.php?action=vacuum | getStatus
"""
READING = """
    /posts | post_list
    /charges/{id} | charge_retrieve
    /posts | PostController_findAll
    /commits/{id} | commits_read
    /transfers/{id} | Transfers_Get
    /#Action=DescribeDBClusters | GET_DescribeDBClusters
    /users
    /users/{id}
    /health
    /orders/open | | List open orders
    /orders/{id} | get_order_orders__id__get | Get Order
    /weather | weather | Returns the weather in a city.
    /feed | getLatest | Get posts and updates. Set `limit` to see more.
    /runs/{id} | | This endpoint retrieves one run.
"""


@pytest.mark.parametrize("line", ACTING.strip().splitlines())
def test_a_get_waits_without_evidence_that_it_reads(line):
    assert judged(line).requires_approval


@pytest.mark.parametrize("line", READING.strip().splitlines())
def test_a_get_runs_on_evidence_that_it_reads(line):
    assert not judged(line).requires_approval


@pytest.mark.parametrize(
    ("name", "schema", "waits"),
    [
        ("action", {"enum": ["list", "delete"]}, True),
        ("cmd", {"enum": ["show", "defenestrate"]}, True),
        ("command", {"type": "string"}, True),
        ("mode", {"enum": ["view", "purge"]}, True),
        ("delete_after", {"type": "boolean"}, True),
        ("action", {"enum": ["list", "get"]}, False),
        ("status", {"enum": ["open", "deleted"]}, False),
    ],
)
def test_a_get_waits_if_an_argument_can_make_it_act(name, schema, waits):
    given = document("GET /bins", summary="List bins", parameters=[parameter(name, schema=schema)])

    assert only_tool(given).requires_approval == waits


@pytest.mark.parametrize(
    ("request_line", "name", "destructive"),
    [
        ("POST /users", "deleteUser", True),
        ("POST /chat.delete", None, True),
        ("PUT /caches/{id}/purge", "op7", True),
        ("GET /", "GET_TerminateInstances", True),
        ("POST /users", "createUser", False),
        ("POST /search", "listDeletedUsers", False),
    ],
)
def test_an_operation_that_deletes_is_destructive_under_any_method(request_line, name, destructive):
    assert only_tool(document(request_line, operationId=name)).destructive == destructive
