// The one dialog, which asks before an action and stays until its outcome is known.
import { Action } from "../core/action.js";
import { h, redraw } from "../core/dom.js";
import { button, errorNotice } from "./basics.js";

let open;

/**
 * `describe(action)` is called at each drawing, and gives `{title, content, confirm, tone, submit}`.
 * The dialog closes when `submit` resolves, unless it gives false. Without `confirm` it can only be closed.
 * `dismiss` names the other button, and `stop` makes it stop the work, which otherwise can't be called back.
 */
export function openDialog(describe) {
  open = { describe, action: new Action(), opener: document.activeElement };
  redraw();
}

export function isDialogOpen() {
  return Boolean(open);
}

function close() {
  const { opener } = open;
  document.querySelector("dialog").close();
  open = undefined;
  if (!opener.isConnected) document.getElementById("detail")?.focus();
  redraw();
}

export function dialog() {
  if (!open) return null;
  const { action, describe } = open;
  const { title, content, confirm, tone, submit, stop, dismiss = "Cancel", blocked } = describe(action);
  const onsubmit = (event) => {
    event.preventDefault();
    if (confirm && !blocked) action.run(async () => (await submit()) === false || close());
  };
  const oncancel = (event) => {
    event.preventDefault();
    if (!action.working) close();
  };
  return h(
    "dialog",
    // A browser closes it at a second Escape whatever the page says, so it is opened again.
    {
      "aria-labelledby": "dialog-title",
      oncancel,
      onrender: (element) => element.open || element.showModal(),
    },
    h(
      "form",
      { onsubmit, novalidate: true },
      h("h2", { id: "dialog-title" }, title),
      h("div.content", { inert: action.working && !stop }, content),
      h(
        "footer",
        errorNotice(action.error),
        h(
          "div.actions",
          confirm &&
            button(confirm, {
              key: "confirm",
              type: "submit",
              primary: true,
              tone,
              working: action.working,
              disabled: blocked,
            }),
          action.working && stop
            ? button("Stop", { key: "dismiss", onclick: stop })
            : button(dismiss, { key: "dismiss", disabled: action.working, onclick: close }),
        ),
      ),
    ),
  );
}

/** A labelled line of text, kept in `values[name]`. */
export function textField(values, name, label, hint, props = {}) {
  const oninput = (event) => Object.assign(values, { [name]: event.target.value });
  return h(
    "label.field",
    { key: name },
    h("span", label, " ", h("span.soft", hint)),
    h("input", { value: values[name] ?? "", oninput, maxlength: 10_000, autocomplete: "off", ...props }),
  );
}

/** A labelled tick, kept in `values[name]`. */
export function checkField(values, name, label) {
  const onchange = (event) => Object.assign(values, { [name]: event.target.checked });
  return h(
    "label.check",
    { key: name },
    h("input", { type: "checkbox", checked: Boolean(values[name]), onchange }),
    label,
  );
}
