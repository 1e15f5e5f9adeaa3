"""What release 0.1.0 stored opens whole, and its work goes on. tests/aws repeats this on DynamoDB.

record.py tells how each of the named runs came to be.
"""

import json
import re

import anthropic
import pytest

from tests.servers import eventually
from tests.upgrade import recording
from tests.upgrade.outside import LESSON, LONG_TEXT, SHOP_TOKEN, tool, use
from tests.upgrade.upgraded import FACTS
from toolcrib.errors import NotFound
from toolcrib.operations.runs import get_run
from toolcrib.operations.threads import list_threads

LISTINGS = dict(recording.read_rows("listings.jsonl"))
# Longer than a lease, and than the wait before any recorded retry.
RESTART_S = 120
DAY_S = 86_400


def known_fields(today, then):
    """Return today's reply without the fields that the release's did not have."""
    if isinstance(today, dict) and isinstance(then, dict):
        return {key: known_fields(today[key], then[key]) for key in then if key in today}
    if isinstance(today, list) and isinstance(then, list) and len(today) == len(then):
        return list(map(known_fields, today, then))
    return today


def check_listings(upgraded):
    for path, then in LISTINGS.items():
        if path.startswith("threads?"):  # The release listed them in no order.
            then["threads"].sort(key=lambda thread: -thread["created_at"])
        assert known_fields(upgraded.api("GET", path), then) == then, path


def converse(loop, messages):
    runner = loop.tool_runner(
        anthropic.Anthropic(), model=FACTS["model"], max_tokens=999, messages=messages
    )
    return runner.until_done().content[-1].text


class TestStored:
    def test_everything_is_listed_as_the_release_listed_it(self, upgraded):
        check_listings(upgraded)

    def test_threads_are_listed_with_their_first_messages(self, upgraded):
        threads = upgraded.api("GET", "threads?owner=bot")["threads"]

        assert len(threads) > 10
        for thread in threads:
            messages = LISTINGS[f"threads/{thread['thread_id']}?owner=bot"]["messages"]
            assert thread["first_message"] == messages[0]["message"][:200]

    def test_keys_keep_their_rights(self, upgraded):
        def status(key):
            return upgraded.request("GET", "me", key=key).status_code

        assert [status(key) for key in ("rotated", "overlapping", "revoked")] == [200, 200, 401]
        seen = [each["name"] for each in upgraded.api("GET", "tools", key="finder")["tools"]]
        assert seen == ["billing__pay", "billing__show", "billing__void"]
        upgraded.app.clock.skip(3600)
        assert [status(key) for key in ("rotated", "overlapping")] == [200, 401]

    def test_a_later_key_of_the_same_name_gets_nothing(self, upgraded):
        before = upgraded.api("GET", "threads", key="bot")["threads"]
        upgraded.api("DELETE", "keys/bot")
        key = upgraded.api("POST", "keys", {"name": "bot", "role": "agent"})["key"]
        later = upgraded.app.keys.authenticate(key)

        assert list_threads(upgraded.app, later).threads == []
        for run_id in FACTS["runs"].values():
            with pytest.raises(NotFound):
                get_run(upgraded.app, later, run_id)
        for owner in ("bot", "bot~"):
            kept = upgraded.api("GET", f"threads?owner={owner}")["threads"]
            assert before and kept == [thread | {"owner": "bot~"} for thread in before]

    def test_search_keeps_what_it_learned(self, upgraded):
        # Scores would otherwise change midway, as the index is rebuilt.
        eventually(lambda: upgraded.app.indexer.catch_up(upgraded.app.clock() + 30))

        def score(key):
            found = upgraded.api("POST", "search", {"query": LESSON}, key)["tools"]
            return next(each["score"] for each in found if each["name"] == "get_order")

        assert score("bot") > score("ops")
        assert upgraded.api("DELETE", "learned?name=bot") == {"callers": 1}
        assert score("bot") == score("ops")

    def test_every_kind_of_target_is_called(self, upgraded, outside):
        def result(name, **input):
            reply = upgraded.api("POST", f"tools/{name}/call", {"input": input}, "bot")
            assert not reply["is_error"], reply
            return json.loads(reply["content"])

        assert result("desk__total", a=1, b=2) == result("remote__total", a=1, b=2) == 3
        assert result("files_list", id=1) == result("billing__show", id=1) == {"id": 1}
        assert outside.received[-1].headers["Authorization"] == f"Bearer {SHOP_TOKEN}"
        outside.replies["/stock"] = 200, [7]
        assert result("stock__count") == [7]

    def test_interrupted_runs_finish_and_no_started_write_is_repeated(self, upgraded, outside):
        upgraded.resume(RESTART_S)

        for name, id in {"retrying": 10, "model_call_begun": 11, "queued": 12}.items():
            assert json.loads(upgraded.ended(name)["text"]) == {"id": id}
        assert "unknown" in upgraded.ended("write_started")["text"]
        assert outside.bodies("/ship") == []
        assert upgraded.ended("repeatable_started")["status"] == "completed"
        [repeated] = [each for each in outside.received if each.path == "/set_price"]
        assert repeated.headers["Idempotency-Key"] == FACTS["repeatable_key"]
        assert upgraded.run("approval")["status"] == "waiting"

    def test_waiting_runs_take_their_answers(self, upgraded, outside):
        upgraded.answer("approval", "approvals", approve=True)
        upgraded.answer("direct_waiting", "approvals", approve=True)
        assert upgraded.answer("claimed", "claims") == {"granted": False}
        assert upgraded.answer("tool_result", "claims") == {"granted": True}
        upgraded.answer("tool_result", "tool-results", content="On the top shelf.")

        assert json.loads(upgraded.ended("approval")["text"]) == {"id": 8}
        assert json.loads(upgraded.ended("behind")["text"]) == {"id": 9}
        assert not upgraded.ended("direct_waiting")["result"]["is_error"]
        assert upgraded.ended("tool_result")["text"] == "On the top shelf."
        assert outside.bodies("/refund") == [{"id": 8}, {"id": "direct_waiting"}]
        waiting = upgraded.api("GET", "runs?status=waiting")["runs"]
        assert [run["id"] for run in waiting] == [
            FACTS["runs"][name] for name in ("claimed", "loop")
        ]

    def test_threads_go_on_with_the_prompt_that_claude_saw(self, upgraded, claude):
        for name in ("completed", "after_cancel", "second_segment", "builtin", "prefetched"):
            then = FACTS["requests"][name] | {"idempotency_key": None}
            run = upgraded.api("POST", "runs", then | {"message": use("get_time", id=name)}, "bot")

            assert json.loads(run["text"]) == {"id": name}
            # The stand-in accepts a signature only behind the very prompt that it was made for.
            signature = FACTS["signatures"][name]
            assert signature.encode() in claude.requests[-1].raw, name

    def test_a_long_result_is_read(self, upgraded):
        [id] = re.findall(r'with id "(\w+)"', upgraded.run("long")["text"])
        body = {"message": use("read_result", id=id, offset=2500), "thread_id": "long"}

        assert LONG_TEXT[2500:] in upgraded.api("POST", "runs", body, "bot")["text"]

    def test_an_idempotency_key_gives_the_same_run(self, upgraded, outside, claude):
        for name in ("completed", "long", "builtin", "failed", "approval", "delivery_failed"):
            body = FACTS["requests"][name]
            assert upgraded.api("POST", "runs", body, "bot") == upgraded.run(name)
            other = body | {"message": "Something else."}
            assert upgraded.request("POST", "runs", other, "bot").status_code == 422

        def ship(id):
            key = {"Idempotency-Key": "direct"}
            return upgraded.request("POST", "tools/ship/call", {"input": {"id": id}}, "bot", **key)

        assert ship("direct").json()["run_id"] == FACTS["runs"]["direct"]
        assert ship("other").status_code == 422
        assert outside.received == claude.requests == []

    def test_deliveries_arrive_under_their_ids(self, upgraded, outside):
        ids = {each["run_id"]: each["id"] for each in LISTINGS["deliveries"]["deliveries"]}
        pending, failed = FACTS["runs"]["delivery_pending"], FACTS["runs"]["delivery_failed"]

        def unsent():
            return [each["run_id"] for each in upgraded.api("GET", "deliveries")["deliveries"]]

        upgraded.resume(RESTART_S)
        eventually(lambda: unsent() == [failed])
        upgraded.api("POST", f"deliveries/{ids[failed]}/retry")
        eventually(lambda: unsent() == [])

        hooks = [each for each in outside.received if each.path == "/hook"]
        arrived = [(each.body["id"], each.headers["webhook-id"]) for each in hooks]
        assert arrived == [(pending, ids[pending]), (failed, ids[failed])]
        assert outside.bodies("/chat.postMessage") == []  # The release had posted it.

    def test_the_scheduled_sync_fires_and_keeps_what_an_admin_decided(self, upgraded, outside):
        outside.replies["/billing.json"] = 200, [*FACTS["billing"], tool("remind", "Remind.")]

        upgraded.resume(3600)

        eventually(lambda: upgraded.request("GET", "tools/billing__remind").is_success)
        assert upgraded.api("GET", "tools/billing__show")["description"] == "Show a bill."
        assert upgraded.api("GET", "tools/billing__void")["requires_approval"]
        assert upgraded.request("GET", "tools/billing__copy").status_code == 404

    def test_a_saved_loop_reads_its_long_result(self, client):
        then = recording.read("loops.json")["between_turns"]
        [id] = re.findall(r'with id "(\w+)"', then["messages"][-1]["content"][-1]["text"])
        loop = client.loop(saved=then["saved"])
        assert (loop.system, loop.tools) == (then["system"], then["tools"])

        question = {"role": "user", "content": use("read_result", id=id, offset=2500)}
        assert LONG_TEXT[2500:] in converse(loop, [*then["messages"], question])

    def test_a_loop_saved_in_the_middle_of_its_calls_makes_each_once(self, client, outside):
        then = recording.read("loops.json")["mid_call"]
        loop = client.loop(saved=then["saved"], approve=lambda call: True)

        results = loop.results(then["messages"])

        assert [json.loads(result["content"]) for result in results] == [{"id": "loop"}] * 2
        assert (outside.bodies("/ship"), outside.bodies("/refund")) == ([], [{"id": "loop"}])
        assert client.run(FACTS["runs"]["loop"]).status == "completed"
        assert converse(loop, [*then["messages"], {"role": "user", "content": results}])

    def test_budgets_count_what_was_spent(self, monkeypatch, request):
        monkeypatch.setenv("TOOLCRIB_CALLER_TOKENS_PER_DAY", "1000")
        upgraded = request.getfixturevalue("upgraded")

        assert upgraded.request("POST", "runs", {"message": "Hi."}, "bot").status_code == 429
        assert upgraded.request("POST", "runs", {"message": "Hi."}, "rotated").status_code == 200

    def test_threads_expire_with_all_that_they_stored(self, upgraded, stored_results):
        def run_ids():
            return {run["id"] for run in upgraded.api("GET", "runs")["runs"]}

        def all_ended():
            statuses = {run["status"] for run in upgraded.api("GET", "runs")["runs"]}
            return statuses <= {"completed", "failed", "cancelled"}

        assert stored_results()
        assert FACTS["runs"]["half_erased"] in run_ids()
        upgraded.resume(2 * DAY_S)
        eventually(all_ended)
        eventually(lambda: FACTS["runs"]["half_erased"] not in run_ids())
        assert "in time" in upgraded.run("approval")["text"]
        assert FACTS["runs"]["completed"] in run_ids()

        upgraded.resume(31 * DAY_S)
        eventually(lambda: not run_ids())
        for owner in ("bot", "@queue", "@slack"):
            assert upgraded.api("GET", f"threads?owner={owner}")["threads"] == []
        assert not stored_results()
