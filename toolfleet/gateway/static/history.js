// Closed approvals, newest first.
import { page } from "./api.js";
import { h, text, toast } from "./dom.js";
import { age, approvalFacts, argumentList, badge, clock, fact } from "./parts.js";

const view = document.querySelector("#history-view");
const [list, empty, more, form, filter] = [".list", ".empty", ".more", "form", "input"].map((selector) =>
  view.querySelector(selector),
);

let latest;

form.onsubmit = (event) => event.preventDefault();
filter.onchange = show;

export function show() {
  list.replaceChildren();
  load().catch(toast);
}

async function load(after) {
  latest?.abort();
  latest = new AbortController();
  const answer = await page("approvals/history", { tool: filter.value.trim(), limit: 50, after }, latest.signal);
  list.append(...answer.approvals.map(card));
  empty.hidden = list.children.length > 0;
  more.hidden = !answer.next;
  more.onclick = () => load(answer.next).catch(toast);
}

function card(approval) {
  const { arguments: requested, edited_arguments: edited } = approval;
  const version = (title, ...values) => h("div", h("h3", title), argumentList(...values));
  return h(
    "article.card",
    h("div.heading", h("h2", text(approval.tool)), badge(approval.status), age(approval.decided_at)),
    approval.reason && h("p.reason", text(approval.reason)),
    edited
      ? h("div.versions", version("Requested", requested, edited), version("Edited to", edited, requested))
      : argumentList(requested),
    approvalFacts(approval, fact("Decided by", approval.by), fact("Closed", clock(approval.decided_at))),
  );
}
