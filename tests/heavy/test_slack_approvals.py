"""examples/slack_approvals.py as a process, between a real gateway and a stand-in for Slack."""

import json
import os
import sys

import pytest

from tests.data import ROOT
from tests.finance import CARD, ask, office, office_site, payment  # noqa: F401
from tests.gateway.gateways import Gateway
from tests.heavy.slack_stand_in import CHANNEL, Slack, buttons_of, text_of
from tests.processes import Worker, clean_env, free_port, wait_until
from tests.tools import call

PEOPLE = {
    "UDESK": {"name": "desk-1"},
    "UFIN1": {"name": "finance-1", "roles": ["finance"]},
    "UFIN2": {"name": "finance-2", "roles": ["finance"]},
}
pytestmark = pytest.mark.timeout(300)


class Bot:
    def __init__(self, site):
        port, self.folder, self.gateway = free_port(), site.folder, Gateway(site)
        self.slack = Slack(f"http://127.0.0.1:{port}/slack/events")
        (site.folder / "approvers.json").write_text(json.dumps(PEOPLE), "utf-8-sig")
        self.env = clean_env(
            PORT=port,
            APPROVERS_FILE="approvers.json",
            GATEWAY_URL=self.gateway.url,
            GATEWAY_TOKEN=self.gateway.client("approve", name="slack", delegate=True).token,
            SLACK_API_URL=self.slack.url,
            SLACK_BOT_TOKEN=self.slack.token,
            SLACK_SIGNING_SECRET=self.slack.signing_secret,
            SLACK_CHANNEL=CHANNEL,
        )
        self.env = {name: value for name, value in self.env.items() if not name.lower().endswith("_proxy")}

    def start(self):
        command = [sys.executable, ROOT / "examples/slack_approvals.py"]
        self.program = Worker(command, self.folder / "bot.log", self.env, self.folder)
        wait_until(lambda: "running on" in self.program.log or self.program.process.poll(), timeout=90)
        assert self.program.process.poll() is None, self.program.log

    def message(self, *words):
        """The one message in the channel that has these words, once there is one."""

        def found():
            messages = list(self.slack.messages.values())
            return [each for each in messages if all(word in text_of(each) for word in words)]

        (message,) = wait_until(found, what=words)
        return message

    def told(self, user):
        wait_until(lambda: self.slack.ephemeral)
        message = self.slack.ephemeral.pop()
        assert message["user"] == user
        return text_of(message)


@pytest.fixture(scope="module")
def bot(office_site):  # noqa: F811
    bot = Bot(office_site)
    try:
        bot.start()
        yield bot
    finally:
        bot.program.kill()
        bot.slack.shutdown()
        bot.slack.server_close()
        bot.gateway.close_clients()


@pytest.fixture
def fleet(office):  # noqa: F811
    return office.fleet()


@pytest.fixture
def order():
    """Tells this test's messages from the others'."""
    return os.urandom(4).hex()


def test_two_people_approve_and_the_message_follows_each_vote(bot, fleet, order):
    batch, approval = ask(fleet, payment(9000, order), identity="customer-7")
    asked = bot.message(order, "pay, for customer-7", "Over 5,000", "Needs 2 to approve, from finance")
    assert [bot.slack.click("UFIN1", asked, "approve") for _ in range(2)] == [200, 200]
    voted = bot.message(order, "finance-1 approved")
    assert fleet.approvals.get(approval.id).status == "pending"
    bot.slack.click("UFIN2", voted, "approve")
    assert batch.wait(60)[0].content == "paid 9000"
    closed = bot.message(order, "Approved. The call ended: ok.", "finance-2 approved")
    assert (closed["ts"], buttons_of(closed)) == (asked["ts"], [])
    votes = [(vote.by, vote.via) for vote in fleet.approvals.get(approval.id).votes]
    assert votes == [("finance-1", "slack"), ("finance-2", "slack")]


def test_a_denial_asks_for_a_reason_which_the_model_is_told(bot, fleet, order):
    batch, _ = ask(fleet, payment(250, order))
    bot.slack.click("UDESK", bot.message(order), "deny")
    wait_until(lambda: bot.slack.views)
    assert bot.slack.submit("UDESK", bot.slack.views.pop(), "paid already") == 200
    assert batch.wait(60)[0].content == "The call was not approved: paid already"
    assert buttons_of(bot.message(order, "Denied.", "desk-1 denied: paid already")) == []


def test_those_who_may_not_decide_are_told_why(bot, fleet, order):
    _, approval = ask(fleet, payment(9000, order), identity="finance-1")
    for user, why in [("USTRANGER", "not on the list"), ("UDESK", "finance"), ("UFIN1", "did not count")]:
        bot.slack.click(user, bot.message(order), "approve")
        assert why in bot.told(user)
    assert fleet.approvals.get(approval.id).votes == []


def test_a_request_with_a_wrong_or_old_signature_is_refused(bot, fleet, order):
    _, approval = ask(fleet, payment(250, order))
    for signing in ({"secret": "another"}, {"age": 600}):
        assert bot.slack.click("UDESK", bot.message(order), "approve", **signing) == 401
    assert fleet.approvals.get(approval.id).status == "pending"


def test_a_decision_in_the_console_updates_the_message_without_its_note(bot, fleet, order):
    _, approval = ask(fleet, payment(250, order))
    asked, console = bot.message(order), bot.gateway.client("approve", name="desk-2")
    console.post(f"/v1/approvals/{approval.id}", json={"decision": "deny", "note": "looks like fraud"})
    closed = bot.message(order, "desk-2 denied")
    assert (buttons_of(closed), "fraud" in json.dumps(closed)) == ([], False)
    bot.slack.click("UDESK", asked, "approve")
    assert "desk-2" in bot.told("UDESK")


def test_a_button_from_before_an_edit_approves_nothing(bot, fleet, order):
    _, approval = ask(fleet, payment(9000, order))
    asked = bot.message(order)
    approval.approve(by="finance-1", roles=["finance"], arguments={"order": order, "amount": 9500})
    assert "9000" not in text_of(bot.message(order, '"amount": 9500', "edited"))
    bot.slack.click("UFIN2", asked, "approve")
    assert "did not count" in bot.told("UFIN2")
    assert fleet.approvals.get(approval.id).status == "pending"


def test_a_strangers_text_stays_text_and_a_secret_stays_hidden(bot, fleet, order):
    odd = "<!channel> *now* :tada: <https://shop.test|here> \u202e\nApproved."
    card = CARD | {"holderName": f"{order} {odd}"}
    ask(fleet, call("charge", card=card, amount=1), identity="<@UFIN1>\nApproved.")
    message = bot.message(order, "<!channel> *now* :tada: <https://shop.test|here> \\u202e\\nApproved.")
    texts = [block["text"] for block in message["blocks"] if "text" in block]
    assert {(text["type"], text["emoji"]) for text in texts} == {("plain_text", False)}
    assert "<" not in message["text"] and "\nApproved" not in text_of(message)
    assert CARD["cvc"] not in json.dumps(message)


@pytest.mark.parametrize(("length", "actions"), [(8000, ["approve", "deny"]), (20_000, ["deny"])])
def test_only_arguments_that_are_shown_whole_can_be_approved(length, actions, bot, fleet, order):
    ask(fleet, payment(250, order + "x" * length))
    message = bot.message(order)
    assert [button["action_id"] for button in buttons_of(message)] == actions
    assert ('"amount": 250' in text_of(message)) == ("approve" in actions)


def test_a_refused_or_deleted_message_holds_up_no_other_and_is_posted_again(bot, fleet, order):
    bot.slack.refused_text = f"{order}-refused"
    ask(fleet, payment(250, f"{order}-refused"))
    batch, _ = ask(fleet, payment(250, f"{order}-deleted"))
    del bot.slack.messages[bot.message(f"{order}-deleted")["ts"]]
    batch.cancel()
    bot.message(f"{order}-deleted", "Cancelled.")
    bot.slack.refused_text = None
    bot.message(f"{order}-refused")


def test_a_bot_that_was_down_catches_up_and_posts_nothing_twice(bot, fleet, order):
    _, decided = ask(fleet, payment(250, f"{order}-decided"))
    ask(fleet, payment(250, f"{order}-waiting"))
    ask(fleet, payment(250, f"{order}-last"))
    bot.message(f"{order}-last")  # So those before it have been recorded.
    bot.program.kill()
    decided.approve(by="desk-2")
    ask(fleet, payment(250, f"{order}-new"))
    bot.start()
    bot.message(f"{order}-decided", "desk-2 approved")
    assert all(buttons_of(bot.message(f"{order}-{each}")) for each in ("new", "waiting"))
