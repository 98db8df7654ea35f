// The decisions that need more than a click: an edit, a denial, a note, and several at once.
import { path } from "../core/client.js";
import { h } from "../core/dom.js";
import { isNumber, stringify } from "../core/json.js";
import { query } from "../core/queries.js";
import { facts, notice, placeholder, section } from "../parts/basics.js";
import { Bulk } from "../parts/bulk.js";
import { checkField, openDialog, textField } from "../parts/dialog.js";
import { changesBetween, showChanges } from "../parts/difference.js";
import { counted, text } from "../parts/text.js";
import { showArguments } from "../parts/value.js";
import { draftOf } from "./draft.js";
import { form } from "./form.js";
import { decide, finalArguments, nameOf, standingApprovals } from "./request.js";

const reasonField = (values) =>
  textField(values, "reason", "Reason", "(the model is told this)", { autofocus: true });
const noteField = (values, props) => textField(values, "note", "Note", "(only for the history)", props);

export const IN_DOUBT = "Redis went back in time, so this call may have been denied or run already.";

function doubtField(approval, values) {
  return (
    approval.in_doubt && [
      notice("bad", IN_DOUBT),
      checkField(values, "confirm", "I have checked: it was not denied, and has not run"),
    ]
  );
}

/** A dialog covers the request, so it repeats it. */
function repeat(approval) {
  return showArguments(finalArguments(approval), `approval ${approval.id}`);
}

export function askToDeny(approval) {
  const values = {};
  openDialog(() => ({
    title: ["Deny ", nameOf(approval)],
    content: [repeat(approval), reasonField(values), noteField(values)],
    confirm: "Deny",
    tone: "bad",
    submit: () => decide(approval, { decision: "deny", ...values }),
  }));
}

export function askToApprove(approval) {
  const values = {};
  const remember = "Also let later calls of this tool through, for this identity and session";
  openDialog(() => ({
    title: ["Approve ", nameOf(approval)],
    content: [
      repeat(approval),
      noteField(values, { autofocus: true }),
      approval.terms.remember && checkField(values, "remember", remember),
      doubtField(approval, values),
    ],
    blocked: approval.in_doubt && !values.confirm,
    confirm: "Approve",
    tone: "good",
    submit: () => decide(approval, { decision: "approve", ...values }),
  }));
}

export function askToEdit(approval) {
  const current = finalArguments(approval);
  const [values, place] = [{}, `approval ${approval.id}`];
  let draft;
  let tried = false;
  const submit = async () => {
    tried = true;
    const { value, mistake } = draft.read();
    try {
      if (mistake) throw new Error(mistake);
      // Sent as text, so that the numbers arrive as they were typed.
      const edit = changesBetween(current, value).length > 0 ? stringify(value) : undefined;
      await decide(approval, { decision: "approve", arguments: edit, ...values });
    } catch (error) {
      for (const { path, message } of error.fields ?? []) draft.at(path).refusal = message;
      setTimeout(() => document.querySelector("dialog [aria-invalid]")?.focus(), 50);
      throw error;
    }
  };
  openDialog(() => {
    const dialog = {
      title: ["Edit ", nameOf(approval)],
      confirm: "Approve with these",
      tone: "good",
      submit,
    };
    const tool = query(path`tools/${approval.tool}`, { every: Infinity });
    // A tool that was retired has no schema, and its arguments' own types have to do.
    if (!tool.data && tool.error?.status !== 404)
      return { ...dialog, content: placeholder(tool), blocked: true };
    draft ??= draftOf(tool.data?.parameters, current);
    const { value } = draft.read();
    const changes = value ? changesBetween(current, value) : [];
    const content = [
      form(draft, { editable: approval.terms.editable, secrets: approval.secrets, tried, place }),
      changes.length > 0 && section("Your changes", showChanges(changes, place)),
      standingApprovals(approval) > 0 && notice("waiting", "An edit voids the votes so far."),
      noteField(values),
      doubtField(approval, values),
    ];
    return { ...dialog, content, blocked: approval.in_doubt && !values.confirm };
  });
}

/** Decides exactly these copies, which the dialog lists. `onDecided` is told of each one. */
export function askToDecideAll(approvals, decision, onDecided) {
  const [values, bulk] = [{}, new Bulk()];
  const approving = decision === "approve";
  const verb = `${approving ? "Approve" : "Deny"} ${counted(approvals.length, "request")}`;
  const work = (approval) => decide(approval, { decision, ...values }).then(() => onDecided(approval));
  openDialog((action) => ({
    title: verb,
    content: bulk.started
      ? bulk.progress(approving ? "approved" : "denied")
      : [totals(approvals), !approving && reasonField(values), noteField(values), approvals.map(listed)],
    confirm: (!bulk.started || action.working) && verb,
    tone: approving ? "good" : "bad",
    dismiss: bulk.started ? "Close" : "Cancel",
    submit: () => bulk.run(approvals, work, nameOf),
    stop: bulk.stop,
  }));
}

function listed(approval) {
  return h(
    "section.part",
    { key: approval.id },
    h("h3", nameOf(approval), approval.why && [" · ", text(approval.why)]),
    approval.in_doubt && notice("bad", IN_DOUBT, " It can only be approved on its own."),
    approval.similar.length > 0 && notice("waiting", "The same call was made lately."),
    repeat(approval),
  );
}

/** For each tool: how many, for how many identities, and the sum of each argument that is an amount. */
function totals(approvals) {
  const repeats = approvals.filter((approval) => approval.similar.length > 0).length;
  const describe = (tool) => {
    const ofTool = approvals.filter((approval) => approval.tool === tool);
    const identities = new Set(ofTool.map((approval) => approval.identity).filter(Boolean)).size;
    return h(
      "div.well",
      h(
        "p",
        h("b", `${ofTool.length} × `, text(tool)),
        identities > 0 && ` for ${counted(identities, "identity", "identities")}`,
      ),
      facts(sums(ofTool.map(finalArguments))),
    );
  };
  return [
    [...new Set(approvals.map((approval) => approval.tool))].map(describe),
    repeats > 0 && notice("waiting", `${repeats} of these may be a repeat: the same call was made lately.`),
  ];
}

function sums(all) {
  const isAmount = (value) => (isNumber(value) || typeof value === "string") && /^-?\d+(\.\d+)?$/.test(value);
  const names = Object.keys(all[0]).filter((name) => !/(^|_)(id|number)$|Id$/.test(name));
  const amounts = names.filter((name) => all.every((each) => isAmount(each[name])));
  // Sums of different currencies would mean nothing.
  const units = names.filter((name) => /currency|unit/i.test(name));
  const unitOf = (each) => units.map((name) => each[name]).join(" ");
  const total = (name, unit) =>
    `${exactSum(all.filter((each) => unitOf(each) === unit).map((each) => String(each[name])))} ${unit}`;
  const present = [...new Set(all.map(unitOf))];
  return amounts.map((name) => [
    text(`Total ${name}`),
    text(present.map((unit) => total(name, unit).trim()).join(" + ")),
  ]);
}

/** Adds decimal numbers without rounding. */
function exactSum(decimals) {
  const parts = decimals.map((each) => each.split("."));
  const places = Math.max(...parts.map(([, fraction = ""]) => fraction.length));
  const sum = parts.reduce(
    (total, [whole, fraction = ""]) => total + BigInt(whole + fraction.padEnd(places, "0")),
    0n,
  );
  const digits = String(sum < 0n ? -sum : sum).padStart(places + 1, "0");
  const point = digits.length - places;
  return `${sum < 0n ? "-" : ""}${digits.slice(0, point)}${places ? "." : ""}${digits.slice(point)}`;
}
