import json
import threading

from tests.console.firefox import firefox
from tests.console.shop import picture
from tests.standin import call, held, say


def test_the_main_paths_work_in_firefox(server, claude, echo, tmp_path):
    pay = echo.tool("pay", "Pay a bill.", {"id": {"type": "integer"}})
    (tmp_path / "tools.json").write_text(json.dumps([pay]))
    (tmp_path / "bill.png").write_bytes(picture())
    go_on, exact = threading.Event(), 2**53 + 1
    claude.script(
        call("bank__pay", {"id": exact}), held(go_on, say("It is **paid**, to the cent."))
    )

    with firefox(tmp_path / "profile") as browser:
        browser.open(f"{server.url}/#/sources")
        browser.type("//input[@id='key']", server.admin_key)
        browser.click("//button[.='Sign in']")
        browser.type("//label[span='Name']/input", "bank")
        browser.click("//option[.='A file']")
        browser.type("//input[@type='file']", str(tmp_path / "tools.json"))
        browser.click("//button[.='Add source']")
        browser.click("//td/a[.='bank']")
        browser.click("//a[.='bank__pay']")
        browser.type("//input[@aria-label='Hint']", "settle")
        browser.click("//button[.='Add hint']")
        browser.find("//p[.='settle']")

        browser.click("//nav/a[.='Search']")
        browser.type("//input[@aria-label='Query']", "settle")
        browser.click("//button[.='Search']")
        browser.find("//section[@aria-label='BM25']//a[.='bank__pay']")

        browser.click("//nav/a[.='Chat']")
        browser.type("//textarea", "Pay this.")
        browser.type("//input[@type='file']", str(tmp_path / "bill.png"))
        browser.click("//button[.='Send']")
        browser.find("//img[@alt='bill.png']")
        browser.find(f"//*[@role='group']/pre[contains(., '{exact}')]")
        browser.click("//button[.='Approve'][not(@aria-disabled)]")
        browser.find("//*[@class='draft']//strong[.='paid']")
        go_on.set()
        browser.find("//*[@aria-live]//p[.='It is paid, to the cent.']")
        browser.click("//a[.='Timeline']")
        browser.find("//main[.//h1='Pay this.']//summary[contains(., 'Approved by admin')]")

    assert [request.arguments for request in echo.received] == [{"id": exact}]
