// Brings back scroll and focus after a reload, or on coming back to a view.
// An element that scrolls names itself in `data-place`. One that takes the focus has an id.

const STORAGE = "toolfleet.places";
const MOST_PLACES = 200;

const places = new Map(JSON.parse(sessionStorage.getItem(STORAGE) ?? "[]"));
const restored = new WeakMap();
let focusRestoredAt;

function remember(name, value) {
  places.delete(name);
  places.set(name, value);
  if (places.size > MOST_PLACES) places.delete(places.keys().next().value);
}

/** Call it after each drawing. While data is `loading`, an element may still grow, so it is tried again. */
export function restorePlace(loading) {
  for (const element of document.querySelectorAll("[data-place]")) {
    const name = element.dataset.place;
    // A pane that a phone hides loses its scroll.
    if (!element.offsetParent) restored.delete(element);
    else if (restored.get(element) !== name) {
      const [left, top] = places.get(name) ?? [0, 0];
      element.scrollTo(left, top);
      const arrived = Math.abs(element.scrollLeft - left) + Math.abs(element.scrollTop - top) < 2;
      if (arrived || !loading) restored.set(element, name);
    }
  }
  if (focusRestoredAt === location.hash) return;
  const target = document.getElementById(places.get(`focus ${location.hash}`));
  if (document.activeElement === document.body) target?.focus({ preventScroll: true });
  if (target || !loading) focusRestoredAt = location.hash;
}

function rememberScroll({ target }) {
  const name = target.dataset?.place;
  if (name && restored.get(target) === name) remember(name, [target.scrollLeft, target.scrollTop]);
}

function rememberFocus() {
  if (document.activeElement?.id) remember(`focus ${location.hash}`, document.activeElement.id);
}

addEventListener("scroll", rememberScroll, { capture: true, passive: true });
addEventListener("focusin", rememberFocus);
addEventListener("pagehide", () => {
  rememberFocus();
  // After signing out, nothing of the session is left behind.
  if (sessionStorage.getItem("toolfleet.token")) sessionStorage.setItem(STORAGE, JSON.stringify([...places]));
});
