// One conversation's WebSocket, which mends itself.

import { credential, get, query, randomId } from "./api.js";

const FIRST_PAUSE = 250;
const LONGEST_PAUSE = 4000;

export class Connection {
  #socket;
  #pause = FIRST_PAUSE;
  #ready = false;
  /** The message that has no answer yet. It is sent again after a reconnect, which its id makes safe. */
  pending = null;

  /** `place` has the user, the conversation_id, and the last seq that is shown as `after`. */
  constructor(place, onEvent, signal) {
    Object.assign(this, { place, onEvent, signal });
    signal.addEventListener("abort", () => this.#socket.close());
    this.#connect();
  }

  say(text, id = randomId()) {
    this.pending = { type: "message", id, text };
    this.#send(this.pending);
  }

  interrupt() {
    this.#send({ type: "interrupt" });
  }

  #send(frame) {
    if (this.#ready) this.#socket.send(JSON.stringify(frame));
  }

  #connect() {
    if (this.signal.aborted) return;
    const url = new URL(`v1/ws?${query(this.place)}`, location.href);
    url.protocol = url.protocol.replace("http", "ws");
    this.#socket = new WebSocket(url, ["lastspoke", `bearer.${credential.get()}`]);
    this.#socket.onmessage = ({ data }) => this.signal.aborted || this.#receive(JSON.parse(data));
    this.#socket.onclose = ({ code }) => this.signal.aborted || this.#lost(code);
  }

  #receive(event) {
    if (event.type === "conversation") this.place.conversation_id = event.id;
    if (event.type === "message") this.place.after = event.message.seq;
    if (event.type === "ready") [this.#ready, this.#pause] = [true, FIRST_PAUSE];
    const ours = this.pending && event.id === this.pending.id;
    if (
      this.pending &&
      (event.type === "ready" || (ours && event.error?.code === "conversation_busy"))
    ) {
      this.#send(this.pending);
      if (ours) return;
    } else if (ours && event.type !== "delta") this.pending = null;
    this.onEvent(event);
  }

  #lost(code) {
    this.#ready = false;
    if (code === 1009 && this.pending) {
      this.#receive({
        type: "error",
        id: this.pending.id,
        error: { message: "That message is too long to send." },
      });
    }
    this.onEvent({ type: "lost" });
    // A browser hides why a handshake failed. If the credential is the cause, this signs out.
    setTimeout(
      () =>
        get("v1/me")
          .catch(() => {})
          .then(() => this.#connect()),
      this.#pause * (1 + Math.random()),
    );
    this.#pause = Math.min(this.#pause * 2, LONGEST_PAUSE);
  }
}
