// The chat: a list of conversations, one transcript, and a place to type.

import { get } from "./api.js";
import { Connection } from "./connection.js";
import { button, fill, form, h, loadInto, paged, sidebar, when } from "./dom.js";
import { go, link, note, redraw } from "./place.js";

// What each user had typed when the view was last drawn anew, as after signing in again.
const typed = new Map();

export function showChat(view, me, place, signal) {
  return new Chat(me, place, signal).show(view);
}

class Chat {
  list = h("ul.list");
  log = h("ol.log", { "aria-label": "Messages", "aria-busy": "true" }, skeletons());
  // What is not in the log yet: the message on its way, and the reply as it comes.
  unstored = h("ol.log");
  status = h("p.status", { role: "status" });
  input = h("textarea", {
    name: "text",
    rows: 1,
    "aria-label": "Message",
    onkeydown: (event) => this.press(event),
  });
  submit = h("button.primary", { disabled: true }, "Send");
  stop = button("Stop", () => this.interrupt());
  scroller = h(
    "div.scroller",
    { tabindex: 0, role: "region", "aria-label": "Transcript" },
    h("div", {}, this.log, this.unstored),
  );

  constructor(me, place, signal) {
    this.user = me.kind === "key" ? (place.user ?? "me") : undefined;
    Object.assign(this, { me, place, signal, id: place.c });
  }

  async show(view) {
    this.stop.hidden = true;
    const who = this.me.user ?? this.user;
    this.input.value = typed.get(who) ?? "";
    this.signal.addEventListener("abort", () => typed.set(who, this.input.value));
    this.input.disabled = !this.me.can_answer;
    this.input.placeholder = this.me.can_answer
      ? "Write a message"
      : "No model is set. Start the server with --model.";
    this.composer = form("form.composer", () => this.send(), this.input, this.stop, this.submit);
    const whose =
      this.user &&
      form(
        "form",
        ({ user }) => go("chat", { user }),
        h(
          "label",
          {},
          "Chatting as",
          h("input", { name: "user", value: this.user, required: true }),
        ),
      );
    const fresh = button("New conversation", () => go("chat", { user: this.user, new: 1 }));
    fill(
      view,
      sidebar("Conversations", whose, fresh, this.list),
      h("main.chat", { tabindex: -1 }, this.scroller, this.status, this.composer),
    );

    let history = { messages: [] };
    try {
      if (!this.place.new) history = await this.history();
    } catch (error) {
      return fill(this.log, h("li.empty", {}, error.message, " ", button("Try again", redraw)));
    }
    if (this.signal.aborted) return;
    this.id = history.conversation_id;
    this.showList();
    fill(this.log, this.page(history));
    this.log.removeAttribute("aria-busy");
    this.log.setAttribute("aria-live", "polite");
    this.last = history.messages.at(-1);
    const place = { user: this.user, conversation_id: this.id, after: this.last?.seq };
    this.connection = new Connection(place, (event) => this.receive(event), this.signal);
    this.settle();
    this.input.focus();
  }

  history(before) {
    return get("v1/history", { user: this.user, conversation_id: this.id, before });
  }

  page({ messages, next }) {
    const earlier =
      next &&
      h(
        "li.earlier",
        {},
        button(
          "Show earlier messages",
          async () => {
            earlier.replaceWith(...this.page(await this.history(next)));
          },
          ".quiet",
        ),
      );
    return [earlier, ...messages.map((each) => this.stored(each))].filter(Boolean);
  }

  showList() {
    const fetchPage = (after) => get("v1/conversations", { user: this.user, after, limit: 50 });
    const item = ({ id, title, last_spoke_at: time }) =>
      h(
        "li",
        {},
        h(
          "a",
          {
            href: link("chat", { user: this.user, c: id }),
            "aria-current": id === this.id && "page",
          },
          h("span.title", { dir: "auto" }, title || id),
          time && when(time, { time: false }),
        ),
      );
    loadInto(this.list, () => paged(fetchPage, item, "No conversations yet."), null);
  }

  stored(message) {
    const why =
      this.user &&
      message.role === "assistant" &&
      h(
        "a",
        { href: link("inspect", { user: this.user, c: this.id, seq: message.seq }) },
        "Why this reply?",
      );
    const text = message.text || "[attachment]";
    return bubble(
      message.role,
      text,
      when(message.created_at),
      message.interrupted && h("span", {}, "Cut short"),
      why,
    );
  }

  press(event) {
    if (event.key === "Escape" && !this.stop.hidden) this.interrupt();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    this.send();
  }

  send() {
    if (this.submit.disabled || !this.input.value.trim()) return;
    this.sending = bubble("user", this.input.value, h("span", {}, "Sending"));
    this.ask(this.input.value);
    this.input.value = "";
  }

  ask(text, id) {
    this.connection.say(text, id);
    this.problem = null;
    this.settle();
    this.scroller.scrollTop = 0; // it is laid out from the bottom
    this.input.focus();
  }

  interrupt() {
    this.connection.interrupt();
    this.input.focus();
  }

  receive(event) {
    if (event.type === "delta") return this.draft?.querySelector("p").append(event.text);
    if (event.type === "conversation") note("chat", { user: this.user, c: (this.id = event.id) });
    if (event.type === "message") {
      const first = !this.last;
      this.log.append(this.stored((this.last = event.message)));
      if (this.last.id === this.connection.pending?.id) this.sending = null;
      if (first) this.showList();
    }
    if (event.type === "conversation" || event.type === "busy") this.busy = event.busy;
    if (event.type === "error" && event.id) this.problem = event.error.message;
    if (event.type === "lost" || event.type === "ready") this.offline = event.type === "lost";
    if (this.sending && !this.connection.pending) {
      this.input.value ||= this.sending.querySelector("p").textContent; // it was not stored
      this.sending = null;
    }
    this.settle();
  }

  /** Draws all that follows from whether an answer is awaited. */
  settle() {
    const pending = this.connection.pending ?? this.busy; // busy with a message from elsewhere
    const awaited = pending && (this.sending || this.last?.role !== "assistant");
    this.draft = awaited && !this.offline ? bubble("assistant.draft", "") : null;
    const welcome =
      !this.last &&
      !pending &&
      h(
        "li.welcome",
        {},
        h("h1", {}, "A new conversation"),
        h("p", {}, "It is kept as you go, and later conversations can recall it."),
      );
    fill(this.unstored, welcome, this.sending, this.draft);
    this.stop.hidden = !pending;
    this.submit.hidden = Boolean(pending);
    this.submit.disabled = Boolean(pending) || !this.me.can_answer;
    const unanswered = !pending && this.last?.role === "user" && this.me.can_answer;
    const again =
      unanswered && button("Ask again", () => this.ask(this.last.text, this.last.id), ".quiet");
    fill(
      this.status,
      this.offline ? "Reconnecting…" : [this.problem ?? (unanswered && "No reply yet."), again],
    );
  }
}

function bubble(kind, text, ...details) {
  const speaker = h("span.unseen", {}, kind === "user" ? "You: " : "Assistant: ");
  return h(
    `li.bubble.${kind}`,
    {},
    speaker,
    h("p", { dir: "auto" }, text),
    h("div.details", {}, details),
  );
}

function skeletons() {
  return ["user", "assistant", "user", "assistant"].map((role) =>
    h(`li.bubble.${role}.placeholder`, { "aria-hidden": "true" }, h("div.skeleton")),
  );
}
