// What the list, the detail pane and the dialogs all need to know about an approval.
import { path, post } from "../core/client.js";
import { h } from "../core/dom.js";
import { badge } from "../parts/basics.js";
import { text } from "../parts/text.js";
import { summarize } from "../parts/value.js";

/** The gateway's answers to this tab's decisions. A listing that was already on its way may be older. */
const answers = new Map();
const ANSWER_KEPT_MS = 20_000;

export async function decide(approval, decision) {
  // With the revision, the gateway refuses if somebody edited the arguments since they were shown.
  const answer = await post(path`approvals/${approval.id}`, { ...decision, revision: approval.revision });
  answers.set(approval.id, answer);
  setTimeout(() => answers.delete(approval.id), ANSWER_KEPT_MS);
}

/** The newest of these copies of one approval. It only ever gains votes, closes, and gets its outcome. */
export function newest(...copies) {
  const known = copies.filter(Boolean);
  const progress = (each) => each.votes.length + (each.status !== "pending") + Boolean(each.outcome);
  const all = [...known, answers.get(known[0]?.id)].filter(Boolean);
  return all.reduce((best, each) => (progress(each) > progress(best) ? each : best), all[0]);
}

export function canDecide(approval) {
  return approval.status === "pending" && !approval.forbidden;
}

/** The arguments that run, or would: the edit if there is one. The gateway masks secrets. */
export function finalArguments(approval) {
  return approval.edited_arguments ?? approval.arguments;
}

export function standingApprovals(approval) {
  return approval.votes.filter((vote) => vote.decision === "approve" && !vote.void).length;
}

/** "refund for customer-7". */
export function nameOf(approval) {
  return [text(approval.tool), approval.identity && [" for ", text(approval.identity)]];
}

export function approvalRow(approval) {
  const { status, outcome, terms } = approval;
  const pending = status === "pending";
  return {
    id: approval.id,
    title: text(approval.tool),
    subtitle: approval.identity && text(approval.identity),
    summary: summarize(finalArguments(approval)),
    badges: [
      approval.edited_arguments && h("span.badge", "edited"),
      pending && approval.in_doubt && badge("lost", "may have run"),
      pending && approval.similar.length > 0 && badge("pending", "repeat"),
      pending &&
        terms.approvals > 1 &&
        h("span.badge", `${standingApprovals(approval)} of ${terms.approvals}`),
      !pending && badge(status),
      status === "approved" && outcome && outcome.status !== "ok" && badge(outcome.status),
    ],
  };
}
