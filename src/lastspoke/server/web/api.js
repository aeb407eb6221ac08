// Talks to the server. Every address is relative, so that the app can be mounted under a prefix.

const CREDENTIAL = `lastspoke credential ${location.pathname}`;

export const credential = {
  get: () => localStorage.getItem(CREDENTIAL),
  set: (secret) => localStorage.setItem(CREDENTIAL, secret),
  clear: () => localStorage.removeItem(CREDENTIAL),
};

/** A template tag that escapes each id. */
export function path(strings, ...ids) {
  // The browser would tidy it away, and so reach what holds it.
  if (ids.some((id) => id === "." || id === "..")) throw new Error("No URL can name that id.");
  return String.raw(strings, ...ids.map(encodeURIComponent));
}

export function query(values) {
  return new URLSearchParams(
    Object.entries(values).filter(([, value]) => value != null),
  ).toString();
}

export async function request(method, address, body) {
  const headers = { "Content-Type": "application/json" };
  if (credential.get()) headers.Authorization = `Bearer ${credential.get()}`;
  const response = await fetch(address, {
    method,
    headers,
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  if (response.status === 401 && address.startsWith("v1/")) dispatchEvent(new Event("refused"));
  throw Object.assign(new Error(error?.message ?? `The server answered ${response.status}.`), {
    status: response.status,
  });
}

export async function send(method, address, body) {
  const response = await request(method, address, body);
  return response.status === 204 ? null : response.json();
}

export function get(address, values = {}) {
  return send("GET", [address, query(values)].filter(Boolean).join("?"));
}

export async function isAccepted(secret) {
  const headers = { Authorization: `Bearer ${secret}` };
  return /^[!-~]+$/.test(secret) && (await fetch("v1/me", { headers })).status !== 401;
}

export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(24));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
