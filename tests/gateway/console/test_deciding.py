"""The approver's main paths. tests/heavy/console has the rest."""

from playwright.sync_api import expect

from tests.gateway.console.pages import PHONE, button, detail, dialog, expect_all, rows, tab
from tests.gateway.gateways import approval_of, refund
from tests.tools import call


def test_a_token_signs_in_a_link_replaces_it_and_a_revocation_signs_out(page, shop):
    shop.pause(refund())
    page.goto(shop.gateway.url)
    producer, first = shop.gateway.client("submit"), shop.gateway.client("approve")
    for client, shown in ((producer, "needs the scope approve"), (first, first.name)):
        page.get_by_label("Token").fill(client.token)
        page.keyboard.press("Enter")
        expect(page.locator("body")).to_contain_text(shown)
    second = shop.open(page)
    assert "token" not in page.url
    expect(rows(page)).to_have_count(1)
    shop.gateway.revoke(second)
    expect(page.get_by_role("alert")).to_contain_text("revoked")
    expect(rows(page)).to_have_count(0)


def test_requests_arrive_live_and_are_decided_by_keyboard(page, shop):
    desk = shop.open(page)
    denied, approved = (shop.pause(refund(amount), identity="customer-7") for amount in (250, 300))
    expect_all(
        detail(page), "Refund an order.", "Why it waits: Refunds are checked", "customer-7", "amount250"
    )
    expect(page).to_have_title("(2) toolfleet")
    expect(rows(page)).to_have_count(2)
    page.keyboard.press("d")
    expect(dialog(page)).to_contain_text("Deny refund for customer-7")
    page.keyboard.type("over the limit\n")
    assert "over the limit" in denied.wait(30)[0].content
    expect(detail(page)).to_contain_text(f"denied by {desk.name}")
    expect(dialog(page)).to_have_count(0)
    page.keyboard.press("j")
    expect(detail(page)).to_contain_text("amount300")
    button(page, "Approve").press("Enter")
    assert approved.wait(30)[0].ok
    expect(detail(page)).to_be_focused()


def test_an_edit_is_checked_in_plain_words_and_shows_as_what_ran(page, shop):
    batch = shop.pause(refund(400))
    shop.open(page)
    button(page, "Edit").click()
    amount = page.get_by_label("amount")
    for typed, told in (
        ("$120", "no currency sign"),
        ("120,50", "no commas"),
        ("true", "only a number"),
        ("0", "more than 0"),
        ("", "needs a value"),
    ):
        amount.fill(typed)
        button(page, "Approve with these").click()
        expect(dialog(page).locator(".field", has=amount)).to_contain_text(told)
    amount.fill("5000")
    button(page, "Approve with these").click()
    expect(dialog(page).get_by_role("alert")).to_contain_text("refused")
    amount.fill("120.5")
    button(page, "Approve with these").click()
    batch.wait(30)
    assert shop.site.entries("refund") == ["refund A-1 120.5"]
    expect_all(rows(page), "amount 120.5", "edited", "approved")
    expect_all(
        detail(page), "amount 400.0 → 120.5", "Approved to run withorder_idA-1amount120.5", "refunded 120.5"
    )


def test_markup_and_what_can_deceive_stay_visible_text(page, shop):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    ordinary = "Dear all,\r\n1\u202f250,00\u00a0€ ❤\ufe0f 👩\u200d🔧 1\ufe0f\u20e3"
    ordinary += "\u0645\u06cc\u200c\u0631\u0648\u0645"  # Persian, which needs the non-joiner.
    value = {markup: "invoice\u202efdp.exe", "__proto__": "a\u200bb\rc\ufe0f", "ordinary": ordinary}
    batch = shop.pause(call("echo", value=value), approver="pause", identity=f"{markup}\u2066")
    shop.open(page)
    expect_all(detail(page), "invoiceU+202Efdp.exe", "__proto__aU+200BbU+000DcU+FE0F")
    assert ordinary in detail(page).text_content()
    (approval := approval_of(shop.fleet, batch.id)).approve(by=markup, reason=f"{markup}\u202e")
    batch.wait(30)
    for place in (f"pending/{approval.id}", f"history/{approval.id}", f"batch/{batch.id}"):
        page.goto(f"{shop.gateway.url}/#{place}")
        expect(page.locator("main")).to_contain_text(markup)
        assert not set(page.locator("main").text_content()) & set("\u202e\u200b\u2066")
        assert page.locator("main img").count() == 0


def test_large_integers_show_and_edit_exactly_without_raw_json(page, shop):
    page.add_init_script("delete JSON.rawJSON; delete JSON.isRawJSON")
    batch = shop.pause(call("add", a=2**53 + 1, b=0), approver="pause")
    shop.open(page)
    expect(detail(page)).to_contain_text("9007199254740993")
    button(page, "Edit").click()
    page.get_by_label("b", exact=True).fill(str(2**64 + 1))
    button(page, "Approve with these").click()
    assert batch.wait(30)[0].value == 2**53 + 2**64 + 2
    expect(detail(page)).to_contain_text(f"b 0 → {2**64 + 1}")


def test_several_are_found_sorted_and_released_after_a_summary(page, shop):
    amounts = (100.1, 100.2, 300)
    batch = shop.pause(*[call("refund", order_id=f"B-{n}", amount=each) for n, each in enumerate(amounts)])
    shop.pause(refund(), identity="Customer-9")
    shop.open(page)
    expect(detail(page)).to_contain_text("B-")
    search = page.get_by_role("searchbox")
    search.fill("customer-9")
    expect(rows(page)).to_have_count(1)
    expect(detail(page).get_by_role("heading", level=2)).to_have_text("refund Customer-9")
    search.fill("b-")
    page.get_by_label("Sort").select_option(label="Largest amount")
    expect(rows(page)).to_contain_text(["300", "100.2", "100.1"])
    page.get_by_label("Select all").check()
    largest = rows(page).first.get_by_role("checkbox")
    expect(largest).to_be_checked()
    largest.uncheck()
    expect(page.get_by_label("Select all")).to_have_js_property("indeterminate", True)
    button(page, "Approve…").click()
    expect_all(dialog(page), "2 \N{MULTIPLICATION SIGN} refund", "Total amount200.3", "B-0", "B-1")
    assert shop.site.entries("refund") == []
    button(page, "Approve 2 requests").click()
    expect(rows(page)).to_contain_text(["300", "approved", "approved"])
    assert [each.arguments["amount"] for each in shop.fleet.approvals.pending(batch_id=batch.id)] == [300]


def test_nothing_moves_on_a_phone_when_approvals_come_and_go(page, shop):
    page.set_viewport_size(PHONE)
    first, _ = (approval_of(shop.fleet, shop.pause(refund(memo="long" * 40)).id) for _ in range(2))
    shop.open(page, scopes=["approve", "operate"])
    expect(tab(page, "Batch")).to_be_in_viewport(ratio=0.95)
    place = rows(page).nth(1).bounding_box()
    first.deny(by="desk-2", reason="a long reason " * 30)
    shop.pause(refund(300))
    expect(rows(page)).to_contain_text(["denied", "amount 250", "amount 300"])
    assert rows(page).nth(1).bounding_box() == place
    assert page.evaluate("() => document.documentElement.scrollWidth") <= PHONE["width"]
    button(page, "Clear decided").click()
    expect(rows(page)).to_have_count(2)


def test_the_history_is_live_searchable_and_says_how_the_call_ended(page, shop):
    batch = shop.pause(call("refund", order_id="H-77", amount=5, memo="fail"))
    shop.open(page)
    tab(page, "History").click()
    page.get_by_role("searchbox", name="Search").fill("h-77")
    expect(page.get_by_text("No decision matches")).to_be_visible()
    approval_of(shop.fleet, batch.id).approve(by="desk-2", note="checked by phone")
    expect_all(rows(page), "desk-2", "approved", "error")
    rows(page).click()
    expect_all(detail(page), "the bank hung up", "checked by phone")
