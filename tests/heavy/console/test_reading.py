"""Large requests, their terms, and the place in a long list."""

import json

from playwright.sync_api import expect

from tests.gateway.console.pages import PHONE, button, detail, dialog, expect_all, rows, tab
from tests.gateway.gateways import approval_of, refund
from tests.tools import call

LINES = [{"sku": f"SKU-{n}", "quantity": 1} for n in range(1, 51)]


def scroll_of(element):
    return element.evaluate("each => [each.scrollLeft, each.scrollTop]")


def wait_for_refresh(page, path):
    for _ in range(2):
        with page.expect_response(lambda response: path in response.url):
            pass


def test_a_long_email_and_fifty_items_are_readable_on_a_phone(page, shop):
    page.set_viewport_size(PHONE)
    body = "A paragraph of an apology that goes on. " * 100 + "\n\nThe last paragraph."
    shop.pause(call("email", to="a@example.com", body=body))
    shop.pause(call("order", lines=LINES, total="1250.10"))
    shop.open(page)
    rows(page).first.click()
    assert detail(page).locator(".members .text").last.bounding_box()["width"] > 280
    expect(detail(page)).not_to_contain_text("The last paragraph")
    page.get_by_role("button", name="more characters").click()
    expect(detail(page)).to_contain_text("The last paragraph")
    page.get_by_label("Back to the list").click()
    rows(page).last.click()
    expect(detail(page).get_by_text("1250.10")).to_be_in_viewport()
    expect(button(page, "Approve")).to_be_in_viewport()
    button(page, "Show 40 more items").click()
    expect(detail(page).get_by_role("row")).to_have_count(51)
    assert detail(page).locator(".content").evaluate("each => each.scrollWidth <= each.clientWidth")


def test_one_changed_quantity_among_fifty_is_the_one_change_in_the_history(page, shop):
    batch = shop.pause(call("order", lines=LINES, total="1250.10"))
    approval = approval_of(shop.fleet, batch.id)
    shop.open(page)
    button(page, "Edit").click()
    page.get_by_role("group", name="#23", exact=True).get_by_label("quantity").fill("5")
    button(page, "Approve with these").click()
    assert [line["quantity"] for line in batch.wait(30)[0].value["lines"]] == [1] * 22 + [5] + [1] * 27
    page.goto(f"{shop.gateway.url}/#history/{approval.id}")
    expect(detail(page).locator(".changes > li")).to_have_text(
        ["lines \u203a #23 (SKU-23) \u203a quantity 1 → 5"]
    )


def test_the_form_has_a_fitting_control_for_each_type(page, shop):
    batch = shop.pause(call("order", lines=LINES[:3], total="1250.10", deliver_by="Friday"))
    shop.open(page)
    button(page, "Edit").click()
    page.get_by_label("Remove #1").click()
    page.get_by_label("shipping").select_option("express")
    page.get_by_label("gift").select_option("true")
    page.get_by_label("deliver_by").fill("")
    page.get_by_label("total").fill("99.90")
    page.get_by_label("extra").fill('{"wrap": [1]}')
    changes = dialog(page).locator(".changes > li")
    expect(changes).to_have_count(6)
    expect(changes.first).to_contain_text("#1 (SKU-1) removed")
    button(page, "Add an item").click()
    added = page.get_by_role("group", name="#3", exact=True)
    added.get_by_label("sku").fill("NEW")
    added.get_by_label("quantity").fill("1.5")
    button(page, "Approve with these").click()
    expect(added).to_contain_text("Enter a whole number")
    expect(added.get_by_label("quantity")).to_be_focused()
    added.get_by_label("quantity").fill("2")
    button(page, "Approve with these").click()
    assert batch.wait(30)[0].value == {
        "lines": [*LINES[1:3], {"sku": "NEW", "quantity": 2}],
        "total": "99.90",
        "shipping": "express",
        "gift": True,
        "by": None,
        "extra": {"wrap": [1]},
    }


def test_locked_arguments_have_no_control_and_an_edit_keeps_line_endings(page, shop):
    body = "Hello,\r\n\r\n" + "We are sorry. " * 20 + "You get 10 back.\r\nThe desk"
    batch = shop.pause(call("email", to="a@example.com", body=body))
    shop.open(page)
    button(page, "Edit").click()
    expect(dialog(page).locator(".locked")).to_contain_text("to lockeda@example.com")
    page.get_by_label("body").fill(body.replace("10", "20").replace("\r", ""))
    expect(dialog(page).locator("del, ins")).to_have_text(["10", "20"])
    button(page, "Approve with these").click()
    assert batch.wait(30)[0].value == {"body": body.replace("10", "20")}


def test_terms_votes_secrets_and_similar_calls_are_shown(page, shop):
    wire = call("wire", amount=9000, pin="4711-secret")
    batch, _ = (shop.pause(wire, identity="customer-5") for _ in range(2))
    approval = approval_of(shop.fleet, batch.id)
    shop.open(page, roles=["finance"])
    expect(rows(page).last).to_contain_text("repeat")
    expect_all(detail(page), "Over the limit", "2 different people with the role finance", "0 of 2")
    assert "4711" not in page.content()
    button(page, "Show secrets").click()
    expect(detail(page)).to_contain_text("4711-secret")
    button(page, "Approve").click()
    expect(detail(page)).to_contain_text("1 of 2")
    expect(button(page, "Approve")).to_have_count(0)
    approval.approve(by="desk-2", roles=["finance"], arguments={"amount": 90, "pin": "4711-secret"})
    expect_all(detail(page), "amount 9000 → 90", "voided by a later edit")
    expect(button(page, "Approve")).to_have_count(0)
    button(page, "I see the edit").click()
    button(page, "Approve").click()
    batch.wait(30)
    assert shop.site.entries("wire") == ["wire 90 4711-secret"]


def test_a_remembered_approval_lets_later_calls_through_until_it_is_revoked(page, shop):
    email, who = call("email", to="a@example.com", body="Hi"), {"identity": "customer-6", "session_id": "s"}
    batch = shop.pause(email, **who)
    shop.open(page)
    button(page, "More…").click()
    page.get_by_label("Also let later calls").check()
    button(dialog(page), "Approve").click()
    assert batch.wait(30)[0].ok and shop.fleet.submit([email], **who).wait(30)[0].ok
    tab(page, "History").click()
    page.get_by_role("link", name="Remembered approvals").click()
    button(page, "Revoke…").click()
    button(dialog(page), "Revoke").click()
    expect(page.get_by_text("There are none")).to_be_visible()
    shop.pause(email, **who)


def test_clearing_the_search_neither_swallows_the_next_click_nor_changes_its_request(page, shop):
    shop.pause(refund(111))
    batch = shop.pause(call("refund", order_id="C-2", amount=222))
    shop.open(page, "pending?text=C-2")
    expect(detail(page)).to_contain_text("amount222")
    place, box = button(page, "Approve").bounding_box(), page.get_by_role("searchbox").bounding_box()
    page.mouse.click(box["x"] + box["width"] - 16, box["y"] + box["height"] / 2)
    page.mouse.move(place["x"] + 10, place["y"] + 10)
    page.mouse.down()
    expect(rows(page)).to_have_count(2)
    page.mouse.up()
    batch.wait(30)
    assert shop.site.entries("refund") == ["refund C-2 222.0"]


def test_a_double_tap_on_a_row_approves_nothing(page, shop):
    page.set_viewport_size(PHONE)
    shop.pause(*[refund(amount) for amount in range(1, 15)])
    shop.open(page)
    expect(rows(page)).to_have_count(14)
    decisions = []
    page.on("request", lambda sent: sent.method == "POST" and decisions.append(sent))
    page.mouse.click(80, PHONE["height"] - 30)
    expect(button(page, "Approve")).to_be_visible()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    wait_for_refresh(page, "/v1/time")
    assert decisions == []


def test_filter_rows_scroll_and_focus_survive_going_back_and_a_reload(page, shop):
    shop.pause(*[call("refund", order_id=f"D-{n}", amount=5) for n in range(130)], refund())
    shop.open(page)
    page.get_by_role("searchbox").fill("d-")
    expect(page.locator(".list-header")).to_contain_text("First 100 matches")
    button(page, "Show more").click()
    expect(rows(page)).to_have_count(130)
    chosen = rows(page).nth(120).get_by_role("link")
    chosen.click()
    expect(chosen).to_have_attribute("aria-current", "true")
    scroll = scroll_of(page.locator(".rows"))
    assert scroll[1] > 5000
    page.reload()
    expect(chosen).to_be_focused()
    assert scroll_of(page.locator(".rows")) == scroll
    page.get_by_role("link", name="Batch timeline").click()
    expect(page.locator(".summary")).to_be_visible()
    page.go_back()
    expect(rows(page)).to_have_count(130)
    expect(page.get_by_role("searchbox")).to_have_value("d-")
    expect(chosen).to_have_attribute("aria-current", "true")
    assert scroll_of(page.locator(".rows")) == scroll


def test_a_table_keeps_its_sideways_scroll_and_focus_as_it_refreshes(page, shop):
    page.set_viewport_size(PHONE)
    shop.open(page, "fleet")
    table = page.locator(".scroll").first
    table.focus()
    table.evaluate("each => each.scrollTo(90, 0)")
    attempts = page.get_by_role("row", name="add ").get_by_role("cell").nth(4)
    before = attempts.text_content()
    shop.fleet.run([call("add", a=1, b=1)] * 7)
    expect(attempts).not_to_have_text(before)
    for _ in range(2):
        expect(table).to_be_focused()
        page.wait_for_function("table => table.scrollLeft === 90", arg=table.element_handle())
        page.reload()


def test_the_consoles_json_gives_back_what_it_read(page, shop):
    value = {
        "numbers": [0, -0.0, 1.0, 1e-7, 1e21, 2**64 + 1, -(2**53) - 1, 0.1],
        "texts": ['a "quoted" \\', "1e5, true]", "", "\u2028\x00"],
        "__proto__": {"constructor": [[], {}, None, True]},
    }
    page.goto(f"{shop.gateway.url}/docs")
    round_trip = """async (source) => {
        const { parse, stringify } = await import("./static/core/json.js");
        return stringify(parse(source));
    }"""
    assert page.evaluate(round_trip, json.dumps(value, indent=1)) == json.dumps(value, ensure_ascii=False)
