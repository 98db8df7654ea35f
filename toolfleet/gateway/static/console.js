// Signs in, shows the view that the address names, and keeps the live connection.
import { events, get, pause, session } from "./api.js";
import * as batch from "./batch.js";
import { text } from "./dom.js";
import * as fleet from "./fleet.js";
import * as history from "./history.js";
import { isExact } from "./json.js";
import { refreshAges } from "./parts.js";
import * as pending from "./pending.js";

const VIEWS = { pending, history, batch, fleet };
const NOTICE = "toolfleet.notice";
const $ = (selector) => document.querySelector(selector);

let leaving = new AbortController();

function route() {
  const [asked, id = ""] = location.hash.slice(1).split("/");
  const name = Object.hasOwn(VIEWS, asked) ? asked : "pending";
  for (const each of Object.keys(VIEWS)) {
    $(`#${each}-view`).hidden = each !== name;
    $(`nav a[href="#${each}"]`).ariaCurrent = each === name ? "page" : null;
  }
  leaving.abort();
  leaving = new AbortController();
  VIEWS[name].show(new URLSearchParams(`id=${id}`).get("id"), leaving.signal);
}

function showLink(word, tone) {
  if ($("#link").textContent !== word) Object.assign($("#link"), { textContent: word, className: `badge ${tone}` });
}

async function stayLive() {
  for (; ; await pause(1000)) {
    try {
      for await (const { name, data } of events("approvals/events")) {
        if (name !== "change") break;
        $("#count").textContent = data.pending > 999 ? "999+" : data.pending;
        $("#count").classList.toggle("waiting", data.pending > 0);
        document.title = data.pending ? `(${data.pending}) toolfleet` : "toolfleet";
        await pending.refresh();
        showLink("Live", "good");
      }
    } catch {
      // Whatever broke, the next stream starts with a change, which reloads the list.
    }
    showLink("Reconnecting", "bad");
  }
}

/** Reloading drops everything that the token was shown. */
function signOut(notice) {
  session.forget();
  sessionStorage.setItem(NOTICE, notice);
  location.reload();
}

async function signIn(token) {
  if (!isExact) throw new Error("This browser would round large numbers in arguments. Use a newer one.");
  if (!/^[!-~]+$/.test(token)) throw new Error("This is not a token. One starts with tf_.");
  const { name, scope } = await get("token", { token });
  if (scope !== "approve") throw new Error(`This token's scope is ${scope}. The console needs approve.`);
  session.keep(token);
  $("#who").textContent = name;
  $("#token").value = "";
  $("#sign-in").hidden = true;
  $("nav").hidden = $("#session").hidden = false;
  window.onhashchange = route;
  route();
  stayLive();
}

function askForToken(notice) {
  $("#sign-in .error").replaceChildren(text(notice));
  $("#sign-in").hidden = $("#sign-in button").disabled = false;
  $("#token").focus();
}

function start(token) {
  $("#sign-in button").disabled = true;
  signIn(token).catch((error) => askForToken(error.message));
}

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  start($("#token").value.trim());
};
$("#sign-out").onclick = () => signOut("");
session.addEventListener("refused", () => signOut("The token was revoked."));
setInterval(refreshAges, 1000);

// A fragment reaches no server. It is taken out of the address, so that a copied link holds no token.
const linked = new URLSearchParams(location.hash.slice(1)).get("token");
if (linked) window.history.replaceState(null, "", location.pathname);
if (linked || session.token()) start(session.token() ?? linked);
else askForToken(sessionStorage.getItem(NOTICE) ?? "");
sessionStorage.removeItem(NOTICE);
