"""Actions on many calls, and a list that changes under the pointer."""

from playwright.sync_api import expect

from tests.gateway.console.pages import button, dialog, expect_all, rows
from tests.gateway.gateways import approval_of, refund
from tests.tools import call


def test_replaying_all_failures_counts_first_and_leaves_out_the_denied_and_the_unknown(page, shop, tmp_path):
    who = {"identity": "customer-51"}
    shop.fleet.run([*[call("flaky", failures=9, retry=False)] * 3, call("echo")], **who)
    shop.fleet.run([call("hold", until=str(tmp_path / "never"))], timeout=0.2, **who)
    approval_of(shop.fleet, shop.pause(refund(), **who).id).deny(by="desk-2")
    operator = shop.open(page, "calls?identity=customer-51&status=failed&period=900", scopes=["operate"])
    expect(rows(page)).to_have_count(4)
    button(page, "Replay all…").click()
    expect_all(dialog(page), "flaky3 calls", "1 call may have had an effect")
    assert len(shop.site.entries("flaky")) == 3
    button(page, "Replay 3 calls").click()
    expect(dialog(page)).to_contain_text("3 of 3 replayed")
    button(page, "Close").click()
    expect(rows(page).filter(has_text="replayed")).to_have_count(3)
    assert len(shop.site.entries("start")) == 1
    page.goto(f"{shop.gateway.url}/#fleet")
    expect(page.get_by_role("row", name=f"{operator.name} call replayed")).to_have_count(3)


def test_a_batch_is_cancelled_from_its_page(page, shop):
    batch = shop.pause(refund(), refund(300))
    shop.open(page, f"batch/{batch.id}", scopes=["operate"])
    button(page, "Cancel…").click()
    button(page, "Cancel the batch").click()
    expect(page.locator(".summary")).to_contain_text("2 cancelled")


def test_deciding_several_names_the_one_that_somebody_else_decided(page, shop):
    taken, _ = (shop.pause(refund(), identity=f"customer-{number}") for number in (61, 62))
    shop.open(page)
    expect(rows(page)).to_have_count(2)
    page.get_by_label("Select all").check()
    button(page, "Approve…").click()
    expect(dialog(page)).to_be_visible()
    approval_of(shop.fleet, taken.id).deny(by="desk-2")
    shop.pause(refund(999))
    button(page, "Approve 2 requests").click()
    expect_all(dialog(page), "1 of 2 approved, 1 failed", "refund for customer-61", "denied by desk-2")
    assert [each.arguments["amount"] for each in shop.fleet.approvals.pending()] == [999]


def test_a_new_row_waits_while_a_button_of_the_mouse_is_down_on_the_list(page, shop):
    shop.pause(refund(111))
    shop.open(page, "pending?sort=newest")
    page.reload()  # Or the row could still be of the first order, which the new order may replace.
    expect(page.get_by_role("status")).to_have_text("Live")
    expect(page.locator("#count")).to_have_text("1")
    rows(page).hover()
    page.mouse.down()
    shop.pause(refund(222))
    expect(page.locator("#count")).to_have_text("2")
    for _ in range(2):
        with page.expect_response("**/v1/time"):
            pass
    expect(rows(page)).to_have_count(1)
    page.mouse.up()
    expect(rows(page)).to_contain_text(["222", "111"])
