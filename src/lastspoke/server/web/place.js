// Where the page is, as kept in its address after the #, which never reaches the server.

import { query } from "./api.js";

export function here() {
  const [view, ...rest] = location.hash.slice(1).split("?");
  return { ...Object.fromEntries(new URLSearchParams(rest.join("?"))), view };
}

export function link(view, values = {}) {
  return `#${[view, query(values)].filter(Boolean).join("?")}`;
}

/** Notes the place for a reload, without drawing the page again. */
export function note(view, values) {
  history.replaceState(null, "", link(view, values));
}

export function go(view, values) {
  if (location.hash === link(view, values)) redraw();
  else location.hash = link(view, values);
}

export function redraw() {
  dispatchEvent(new HashChangeEvent("hashchange"));
}
