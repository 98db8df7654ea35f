// What approvers have let through for the rest of a session, and the way to take it back.
import { path, post } from "../core/client.js";
import { h } from "../core/dom.js";
import { query } from "../core/queries.js";
import { button, empty, placeholder, table } from "../parts/basics.js";
import { openDialog } from "../parts/dialog.js";
import { text } from "../parts/text.js";
import { relative } from "../parts/time.js";
import { nameOf } from "./request.js";

const COLUMNS = ["Tool", "Identity", "Session", "Granted by", "Granted", "Expires", ""];

export function permissionsView() {
  const source = query("permissions", { every: 5000 });
  const rows = source.data?.permissions.map(row);
  return h(
    "div.page",
    { key: "permissions", "data-place": "permissions" },
    h("h1", "Remembered approvals"),
    h("p.soft", "Later calls of these tools run without asking, for that identity and session."),
    h(
      "div.card",
      !rows
        ? placeholder(source)
        : rows.length
          ? table("permissions", COLUMNS, rows)
          : empty("There are none."),
    ),
  );
}

function row(permission) {
  const { id, tool, identity, session_id: session, by } = permission;
  const revoke = () =>
    openDialog(() => ({
      title: ["Revoke ", nameOf(permission)],
      content: h("p", "Its later calls will wait for a decision again."),
      confirm: "Revoke",
      tone: "bad",
      submit: () => post(path`permissions/${id}`, undefined, "DELETE"),
    }));
  const names = [tool, identity, session, by].map((each) => text(each ?? "–"));
  const times = [permission.granted_at, permission.expires_at].map(relative);
  return { key: id, cells: [...names, ...times, button("Revoke…", { onclick: revoke })] };
}
