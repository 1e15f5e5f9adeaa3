"""The order among one API's operations."""

import pytest

from tests.unit.search.helpers import OFFICE, filler, index, names, scores, tool
from toolcrib.search import fitted
from toolcrib.search.prefetch import pays


def operation(name, description, method, path):
    target = {"type": "http", "method": method, "url": f"https://shop.example{path}"}
    return tool(f"shop__{name}", description, target=target, source="shop")


# The names and descriptions say nothing of what is done, so only the method can.
ORDERS = [
    operation("order_a", "Order.", "GET", "/orders/{id}"),
    operation("order_b", "Order.", "DELETE", "/orders/{id}"),
    operation("order_c", "Order.", "PATCH", "/orders/{id}"),
]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("what is in my order", "shop__order_a"),
        ("remove an order", "shop__order_b"),
        ("please change the order", "shop__order_c"),
    ],
)
def test_the_method_answers_the_querys_verb(crib, query, first):
    index(crib, *ORDERS)
    assert names(crib, query)[0] == first


def test_a_deprecated_operation_comes_after_its_successor(crib):
    old = operation("getOrder", "Deprecated. Get an order.", "GET", "/v1/orders/{id}")
    index(crib, old, operation("readOrder", "Get an order.", "GET", "/v2/orders/{id}"))
    assert names(crib, "get an order") == ["shop__readOrder", "shop__getOrder"]


def test_operations_trade_places_only_with_their_siblings(crib, monkeypatch):
    index(crib, *ORDERS, *OFFICE)
    before = scores(crib, "refund an order", limit=10)
    weigh = fitted.weigh
    monkeypatch.setattr(fitted, "weigh", lambda *given: -weigh(*given))

    after = scores(crib, "refund an order", limit=10)

    assert list(after) != list(before)
    assert list(after.values()) == list(before.values())
    assert after["billing__refund"] == before["billing__refund"]


def test_naming_the_only_source_changes_nothing(crib):
    index(crib, *ORDERS, *(each.model_copy(update={"source": "shop"}) for each in filler(50)))
    assert scores(crib, "remove Shop order") == scores(crib, "remove order")


def test_large_definitions_need_a_surer_guess_to_be_prefetched():
    assert pays(0.7, tokens=1000)
    assert not pays(0.7, tokens=15_000)
    assert pays(0.95, tokens=15_000)
    assert not pays(0.3, tokens=10)
