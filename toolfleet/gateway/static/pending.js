// The live list. A new card goes at the end, and a decided one keeps its place and size until it is
// cleared, so nothing moves under a click.
import { get, page } from "./api.js";
import { askToDeny, askToEdit, decide } from "./decide.js";
import { h, text, toast } from "./dom.js";
import { age, approvalFacts, argumentList, badge, clock, fact } from "./parts.js";

const PAGE = 50;
const view = document.querySelector("#pending-view");
const [list, empty, more, clear, form, filter] = [".list", ".empty", ".more", ".clear", "form", "input"].map(
  (selector) => view.querySelector(selector),
);

const cards = new Map();
let wanted = PAGE;
let tool = "";
let turn = Promise.resolve();

clear.onclick = clearDecided;
more.onclick = () => {
  wanted += PAGE;
  refresh().catch(toast);
};
form.onsubmit = (event) => event.preventDefault();
filter.onchange = () => {
  [tool, wanted] = [filter.value.trim(), PAGE];
  cards.clear();
  list.replaceChildren();
  refresh().catch(toast);
};

export function show(_, signal) {
  signal.onabort = clearDecided;
}

/** Brings the list up to date. Refreshes take turns, so an old answer never follows a newer one. */
export function refresh() {
  return (turn = turn.then(load, load));
}

async function load() {
  const asked = tool;
  const found = new Map();
  let after;
  do {
    const answer = await page("approvals", { tool: asked, limit: PAGE, after });
    for (const approval of answer.approvals) found.set(approval.id, approval);
    after = answer.next;
  } while (after && found.size < wanted);
  if (asked !== tool) return;
  empty.textContent = tool
    ? "Nothing waits for a tool with exactly this name. Empty the filter to see every request."
    : "Nothing waits for a decision. New requests appear here as they come.";
  for (const [id, approval] of found) {
    if (!cards.has(id)) cards.set(id, list.appendChild(card(approval)));
  }
  more.hidden = !after;
  const gone = [...cards].filter(([id, element]) => !found.has(id) && !isClosed(element));
  await Promise.all(gone.map(([id]) => explain(id)));
  empty.hidden = cards.size > 0;
}

async function explain(id) {
  try {
    close(await get(`approvals/${encodeURIComponent(id)}`));
  } catch (error) {
    if (error.status !== 404) throw error;
    close({ id, status: "expired" });
  }
}

function card(approval) {
  const element = h("article.card", { tabIndex: -1, ariaLabel: approval.tool });
  // Focus goes to the card, not to the next Approve, so that a repeated key approves nothing unread.
  const decided = (answer) => {
    close(answer);
    element.focus({ preventScroll: true });
  };
  const approve = () => decide(approval, { decision: "approve" }).then(decided, toast);
  const actions = h(
    "div.actions",
    h("button.primary.good", { onclick: approve }, "Approve"),
    h("button", { onclick: () => askToEdit(approval, decided) }, "Edit"),
    h("button.bad", { onclick: () => askToDeny(approval, decided) }, "Deny"),
  );
  element.append(
    h("div.heading", h("h2", text(approval.tool)), age(approval.requested_at)),
    h("p.about", text(approval.description)),
    argumentList(approval.arguments),
    approvalFacts(approval, fact("Expires", clock(approval.expires_at, "short"))),
    actions,
  );
  return element;
}

function isClosed(element) {
  return element.classList.contains("closed");
}

function close(approval) {
  const element = cards.get(approval.id);
  if (!element || isClosed(element) || approval.status === "pending") return;
  const words = [
    approval.by && `by ${approval.by}`,
    approval.edited_arguments && "with edited arguments",
    approval.reason && `— ${approval.reason}`,
  ];
  const actions = element.querySelector(".actions");
  if (actions.contains(document.activeElement)) element.focus({ preventScroll: true });
  actions.replaceChildren(badge(approval.status), h("span.outcome", text(words.filter(Boolean).join(" "))));
  element.classList.add("closed");
  clear.disabled = false;
}

function clearDecided() {
  for (const [id, element] of cards) {
    if (!isClosed(element)) continue;
    cards.delete(id);
    element.remove();
  }
  clear.disabled = true;
  empty.hidden = cards.size > 0;
}
