"""The invented tools that the tasks use. Every `World` starts with the same data."""

import json
import random
from datetime import UTC, datetime, timedelta

from toolcrib.scripts.script import Answer

PEOPLE = ["ana", "ben", "chloe", "dev", "emil", "farah"]
LABELS = ["bug", "feature", "docs", "stale", "urgent"]
WORDS = ["Login", "export", "Crash", "search", "billing", "timeout", "café", "Upload", "sync"]
STORED_ID = "5f1c09ab77e2d340"
WRITES = {"edit_issue", "comment", "create_issue", "refund", "update_customer", "send", "upload"}


class Refused(Exception):
    pass


class World:
    """Each public method but `answer` is a tool, and its docstring is what a writer is shown."""

    def __init__(self):
        chance = random.Random(1)

        def moment():
            start = datetime(2026, 1, 1, tzinfo=UTC)
            return f"{start + timedelta(minutes=chance.randrange(480_000)):%Y-%m-%dT%H:%M:%SZ}"

        self._issues = {
            number: {
                "number": number,
                "title": " ".join(chance.sample(WORDS, 3)),
                "body": f"Estimate: {chance.randint(1, 16) / 2}h\nSee #{chance.randint(1, 260)}."
                if chance.random() < 0.7
                else None,
                "state": chance.choice(["open", "open", "closed"]),
                "labels": [{"name": name} for name in chance.sample(LABELS, chance.randint(0, 2))],
                "assignee": chance.choice([None, *({"login": login} for login in PEOPLE)]),
                "created_at": moment(),
                "due_date": chance.choice([None, moment()]),
            }
            for number in range(1, 231)
        }
        self._customers = {
            f"c{n}": {
                "id": f"c{n}",
                "name": f"{chance.choice(PEOPLE)} {chance.choice(WORDS)}",
                "email": f"{chance.choice(['User', 'user'])}{n % 34}@shop{n % 2}.example",
                "phone": chance.choice(["(555) 010-01", "555.010.01", "+1555010 01"]) + f"{n:02}",
                "country": chance.choice(["DE", "US", "JP"]),
                "tags": [],
            }
            for n in range(1, 41)
        }
        self._orders = {
            f"o{n}": {
                "id": f"o{n}",
                "customer_id": f"c{chance.randint(1, 42)}",
                "status": chance.choice(["paid", "paid", "shipped", "cancelled"]),
                "currency": chance.choice(["EUR", "USD"]),
                "placed": int(datetime.fromisoformat(moment()).timestamp()),
                "items": [
                    {"sku": f"S-{sku}", "quantity": chance.randint(1, 4), "price": f"{sku * 3}.95"}
                    for sku in chance.sample(range(1, 13), chance.randint(1, 3))
                ],
            }
            for n in range(1, 181)
        }
        stock = [f'S-{n},"Crate, size {n}",{chance.randint(0, 60)},20' for n in range(1, 13)]
        log = [
            f"{moment()} {chance.choice(['INFO', 'INFO', 'WARN', 'ERROR'])} GET "
            f"/{chance.choice(['orders', 'users'])}/{n}?lang={chance.choice(['de', 'en'])} "
            f"{chance.randint(5, 900)}ms"
            for n in range(300)
        ]
        self._files = {
            "stock.csv": "\n".join(["sku,name,on_hand,reorder_at", *stock]),
            "app.log": "\n".join(sorted(log)),
        }

    def answer(self, call):
        self._headers = {}
        try:
            if call.tool == "read_result" and call.input == {"id": STORED_ID}:
                result = list(self._orders.values())
            elif call.tool in TOOLS:
                result = getattr(self, call.tool)(**call.input)
            else:
                raise Refused(f"There is no tool {call.tool!r}.")
        except (Refused, TypeError) as exc:
            return Answer(text=str(exc), is_error=True)
        text = result if isinstance(result, str) else json.dumps(result)
        return Answer(text=text, headers=self._headers)

    def list_issues(self, state: str = "open", page: int = 1, limit: int = 30):
        """state is open, closed or all, and limit at most 50. The header X-Total-Count has the
        total. Returns [{number, title, body or null, state, labels: [{name}], assignee: {login} or
        null, created_at, due_date or null}]. Times look like 2026-03-01T09:30:00Z. A body may hold
        "Estimate: 2.5h" and "See #12"."""
        found = [issue for issue in self._issues.values() if state in ("all", issue["state"])]
        self._headers = {"x-total-count": str(len(found))}
        limit = min(limit, 50)
        return found[(page - 1) * limit : page * limit]

    def get_issue(self, number: int):
        """Returns one issue, or fails with 404."""
        return _find(self._issues, number)

    def edit_issue(self, number: int, state: str = "", assignee: str = "", labels: list = ()):
        """Changes the given fields. labels are names, and replace the old ones. Returns the issue.
        A locked issue fails with 403."""
        if number % 23 == 0:
            raise Refused("HTTP 403: the issue is locked.")
        issue = self.get_issue(number)
        issue["state"] = state or issue["state"]
        issue["assignee"] = {"login": assignee} if assignee else issue["assignee"]
        issue["labels"] = [{"name": name} for name in labels] or issue["labels"]
        return issue

    def comment(self, number: int, body: str):
        """Comments on an issue. Returns {id}."""
        return {"id": 1000 + self.get_issue(number)["number"]}

    def create_issue(self, title: str, body: str = ""):
        """Returns {number}."""
        return {"number": 300 + len(title)}

    def list_orders(self, cursor: str | None = None):
        """Returns {data: [{id, customer_id, status, currency, placed, items: [{sku, quantity,
        price}]}], next_cursor or null}. status is paid, shipped or cancelled, currency EUR or USD,
        placed in Unix seconds, and price a string such as "12.95"."""
        start = int(cursor or 0)
        more = start + 40 < len(self._orders)
        data = list(self._orders.values())[start : start + 40]
        return {"data": data, "next_cursor": str(start + 40) if more else None}

    def refund(self, order_id: str, amount: str):
        """Returns {order_id, amount}. It fails for more than 200."""
        if float(amount) > 200:
            raise Refused("HTTP 422: the amount is over 200.")
        return {"order_id": _find(self._orders, order_id)["id"], "amount": amount}

    def list_customers(self, offset: int = 0):
        """The Link header has rel="next" and its URL while there are more. Returns up to 15 of
        [{id, name, email, phone, country, tags}]."""
        if offset + 15 < len(self._customers):
            url = f"https://shop.example/customers?offset={offset + 15}"
            self._headers = {"link": f'<{url}>; rel="next"'}
        return list(self._customers.values())[offset : offset + 15]

    def get_customer(self, id: str):
        """Returns one customer, or fails with 404 for a deleted one."""
        return _find(self._customers, id)

    def update_customer(self, id: str, fields: dict):
        """Returns the customer."""
        self.get_customer(id).update(fields)
        return self.get_customer(id)

    def download(self, name: str):
        """Returns a file's text. stock.csv has the columns sku, name, on_hand and reorder_at.
        app.log has lines like "2026-03-01T09:30:00Z ERROR GET /orders/7?lang=de 120ms"."""
        return _find(self._files, name)

    def upload(self, name: str, content_base64: str):
        """Stores a file. Returns {name, size}."""
        return {"name": name, "size": len(content_base64) * 3 // 4}

    def send(self, to: str, text: str):
        """Sends a chat message to a login or a #channel. Returns the text "sent"."""
        return "sent"


TOOLS = [name for name in vars(World) if not name.startswith("_") and name != "answer"]


def _find(records, key):
    if key not in records:
        raise Refused(f"HTTP 404: {key} was not found.")
    return records[key]
