// Sends decisions, and holds the dialog for those that need words: a denial, or an edit.
import { post } from "./api.js";
import { text } from "./dom.js";
import { format } from "./json.js";

const dialog = document.querySelector("dialog");
const [form, title, editField, edit, reason, hint, error, confirm, dismiss] = [
  "form", "h2", "#edit-field", "#edit", "#reason", "#reason-hint", ".error", "#confirm", "#dismiss",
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
  open(approval, "Edit", "Approve with these", "good", "(for the history)", onDecided, () => {
    JSON.parse(edit.value);
    // Sent as text, so that the numbers arrive as they were typed.
    return { decision: "approve", arguments: edit.value };
  });
}

function open(approval, verb, action, tone, reasonHint, onDecided, read) {
  title.replaceChildren(`${verb} `, text(approval.tool));
  editField.hidden = verb !== "Edit";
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
      (editField.hidden ? reason : edit).focus();
    }
  };
  form.onsubmit = submit;
  dialog.showModal();
}
