// Sends decisions, and holds the dialog for those that need words: a denial, or an edit.
import { post } from "./api.js";
import { h, text } from "./dom.js";
import { format } from "./json.js";
import { argumentList, fact } from "./parts.js";

const dialog = document.querySelector("dialog");
const [form, title, subject, editField, edit, reason, hint, error, confirm, dismiss] = [
  "form", "h2", "#subject", "#edit-field", "#edit", "#reason", "#reason-hint", ".error", "#confirm", "#dismiss",
].map((selector) => dialog.querySelector(selector));

dismiss.onclick = () => dialog.close();

export function decide(approval, decision) {
  return post(`approvals/${encodeURIComponent(approval.id)}`, decision);
}

export function askToDeny(approval, onDecided) {
  open(approval, "Deny", "Deny", "bad", "(the model is told this)", onDecided, () => ({ decision: "deny" }));
}

export function askToEdit(approval, onDecided) {
  edit.value = format(approval.arguments);
  edit.rows = Math.min(14, edit.value.split("\n").length + 2);
  open(approval, "Edit", "Approve with these", "good", "(for the history)", onDecided, () => {
    JSON.parse(edit.value);
    // Sent as text, so that the numbers arrive as they were typed.
    return { decision: "approve", arguments: edit.value };
  });
}

function open(approval, verb, action, tone, reasonHint, onDecided, read) {
  title.replaceChildren(`${verb} `, text(approval.tool));
  editField.hidden = verb !== "Edit";
  // The dialog covers the card, so it repeats which request this is.
  subject.replaceChildren(h("p.facts", fact("Requested for", approval.identity), fact("Session", approval.session_id)));
  if (editField.hidden) subject.append(argumentList(approval.arguments));
  const field = editField.hidden ? reason : edit;
  hint.textContent = reasonHint;
  reason.value = error.textContent = "";
  Object.assign(confirm, { textContent: action, className: `primary ${tone}`, disabled: false });
  const submit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    // The answer may come after this dialog was dismissed and opened for another approval.
    const isOurs = () => form.onsubmit === submit;
    try {
      const decided = await decide(approval, { ...read(), reason: reason.value });
      if (isOurs()) dialog.close();
      onDecided(decided);
    } catch (failure) {
      if (!isOurs()) return;
      error.replaceChildren(text(failure instanceof SyntaxError ? `This is not JSON: ${failure.message}` : failure.message));
      confirm.disabled = false;
      field.focus();
    }
  };
  form.onsubmit = submit;
  dialog.showModal();
  field.focus(); // Else a long argument, which scrolls, would take the focus.
}
