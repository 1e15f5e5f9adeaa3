"""A made-up shop's tools, and a scripted run that uses them."""

import io

from PIL import Image

from tests.standin import call, calls, say

MESSAGE = "Order 48213 arrived with a broken lamp. Refund that item and tell the customer."
ANSWER = (
    "I refunded $64.00 for the Arc desk lamp on order 48213 (refund re_7Hq2) and emailed the "
    "customer. The other two items were delivered intact and stay charged."
)
REFUND = {"payment_id": "pay_91Kd", "amount_cents": 6400, "reason": "damaged"}

_TOOLS = {
    "orders": [
        ("get_order", "Read an order with its items, payment and customer.", "order_id"),
        ("list_orders", "List a customer's orders, newest first.", "customer_id"),
        ("cancel_order", "Cancel an order that has not shipped.", "order_id"),
        ("get_shipment", "Read the carrier's tracking and delivery notes.", "order_id"),
    ],
    "billing": [
        ("create_refund", "Refund all or part of a payment.", "payment_id amount_cents reason"),
        ("get_payment", "Read a payment and its refunds.", "payment_id"),
        ("list_invoices", "List a customer's invoices.", "customer_id"),
    ],
    "support": [
        ("send_email", "Send an email to a customer from a template.", "customer_id template"),
        ("get_ticket", "Read a support ticket and its replies.", "ticket_id"),
    ],
    # Enough that tools have to be searched for.
    "stock": [
        (f"{verb}_{thing}", f"{verb.title()} {thing} records in the inventory.", "id")
        for verb in ("get", "list", "update")
        for thing in ("bin", "count", "pallet", "supplier", "transfer", "warehouse")
    ],
}


def stock(server, echo):
    for source, rows in _TOOLS.items():
        tools = [
            echo.tool(
                name,
                description,
                {
                    argument: {"type": "integer" if "cents" in argument else "string"}
                    for argument in arguments.split()
                },
                read_only=name.startswith(("get", "list")),
                destructive=name in ("create_refund", "cancel_order"),
            )
            for name, description, arguments in rows
        ]
        body = {"tools": tools, "settings": {"approval": "destructive"}}
        server.admin.post(f"/v1/sources/{source}/tools", json=body).raise_for_status()
        keep = {"keep": [tool["name"] for tool in tools]}
        server.admin.post(f"/v1/sources/{source}/prune", json=keep).raise_for_status()


def search(query, **more):
    return call("search_tools", {"query": query, **more})


def refund_script():
    order = {"order_id": "48213"}
    return [
        search("read an order and its delivery"),
        calls(("orders__get_order", order), ("orders__get_shipment", order)),
        search("refund a payment, email a customer"),
        call("billing__create_refund", REFUND),
        call("support__send_email", {"customer_id": "cus_204", "template": "refund_issued"}),
        say(ANSWER),
    ]


def picture():
    """A PNG that is 40 pixels wide."""
    file = io.BytesIO()
    Image.new("RGB", (40, 30), "teal").save(file, "PNG")
    return file.getvalue()


def ask(server, message="Hello.", **fields):
    reply = server.admin.post("/v1/runs", json={"message": message, **fields})
    return reply.raise_for_status().json()
