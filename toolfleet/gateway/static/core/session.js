// The token, which is kept for this browser tab only.

const TOKEN = "toolfleet.token";
const NOTICE = "toolfleet.notice";

/** Why the last session ended, if it did not end by choice. */
export const notice = sessionStorage.getItem(NOTICE) ?? "";
sessionStorage.removeItem(NOTICE);

let current = sessionStorage.getItem(TOKEN);
let leaving = false;

export function token() {
  return current;
}

export function signIn(secret) {
  if (!/^tf_[!-~]+$/.test(secret)) signOut("This is not a token. One starts with tf_.");
  else if (current && current !== secret) startAfresh(TOKEN, secret);
  else {
    current = secret;
    sessionStorage.setItem(TOKEN, secret);
  }
}

export function signOut(why = "") {
  startAfresh(NOTICE, why);
}

/** Reloading drops everything that the last token was shown. */
function startAfresh(name, value) {
  if (leaving) return;
  leaving = true;
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith("toolfleet.")) sessionStorage.removeItem(key);
  }
  sessionStorage.setItem(name, value);
  location.reload();
}
