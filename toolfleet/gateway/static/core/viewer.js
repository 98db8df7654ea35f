// Who is signed in, and what their token may do. The gateway enforces it; this only hides what would fail.
import { query } from "./queries.js";

export function viewer() {
  return query("token", { every: Infinity });
}

export function may(scope) {
  return viewer().data.scopes.includes(scope);
}
