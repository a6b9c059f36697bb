// The box for questions. The question and its files stay there, so that Enter runs them again.

import { byId, h, render } from "./dom.js";
import { onEnter } from "./parts.js";

const DOUBLE_PRESS = 700; // Milliseconds.
const MOST_FILE_BYTES = 20 * 2 ** 20;

export class Composer {
  /** Whether the user has begun a question that is yet to be sent. */
  isBegun = false;

  #form = byId("ask");
  #session;
  #files = []; // As A2A parts.
  #askedAt = -Infinity;

  constructor(session) {
    this.#session = session;
    const { text, files, attach, followUp } = this.#form.elements;
    this.box = text;
    text.oninput = () => (this.isBegun = text.value !== "");
    text.onkeydown = onEnter((event) => this.#submit(event.ctrlKey || event.metaKey));
    attach.onclick = () => files.click();
    files.onchange = () => this.#attach([...files.files]).finally(() => (files.value = ""));
    this.#form.onsubmit = (event) => {
      event.preventDefault();
      this.#submit(event.submitter === followUp);
    };
  }

  draw() {
    const { run, followUp } = this.#form.elements;
    run.ariaDisabled = followUp.ariaDisabled = String(!this.#session.canSend);
    followUp.hidden = !this.#session.run;
    render(
      byId("attached"),
      this.#files.map((file) => this.#fileView(file)),
    );
  }

  ask(text) {
    this.box.value = text;
    this.#send();
  }

  #submit(followsUp) {
    const isRepeat = !this.isBegun && performance.now() - this.#askedAt < DOUBLE_PRESS;
    if (isRepeat || !(this.box.value.trim() || this.#files.length)) return;
    if (followsUp) this.#followUp();
    else this.#send();
  }

  #followUp() {
    const session = this.#session;
    if (!session.run)
      return session.tell({ words: "No run is open to follow up. Enter starts one." });
    const [turn, fields] = [session.unfinishedTurn, { contextId: session.run.conversation }];
    if (!turn) return this.#send(fields);
    if (turn.status !== "paused") {
      return session.tell({ words: "This conversation is still running. Follow up once it ends." });
    }
    session.tell({
      words: "This conversation is waiting for your answer. A follow-up would cancel that run.",
      choices: {
        "Show its question": () => session.tell(null) || session.open(turn.id),
        "Cancel it and follow up": () => this.#send(fields),
      },
    });
  }

  #send(fields) {
    if (this.#session.isSending) return;
    const parts = this.box.value.trim() ? [{ text: this.box.value }] : [];
    [this.isBegun, this.#askedAt] = [false, performance.now()];
    this.box.select();
    this.#session.send([...parts, ...this.#files], fields);
  }

  async #attach(files) {
    const large = files.find((file) => file.size > MOST_FILE_BYTES);
    if (large) return this.#session.tell({ words: `${large.name} is over 20 MiB.` });
    this.#files.push(...(await Promise.all(files.map(partOf))));
    this.#session.tell(null);
  }

  #fileView(file) {
    const onclick = () => {
      this.#files = this.#files.filter((each) => each !== file);
      this.#session.tell(null);
    };
    const remove = h("button.plain", { onclick, "aria-label": `Remove ${file.filename}` }, "×");
    return h("li", {}, file.filename, remove);
  }
}

async function partOf(file) {
  const reader = new FileReader();
  await new Promise((onload, onerror) =>
    Object.assign(reader, { onload, onerror }).readAsDataURL(file),
  );
  const raw = reader.result
    .split(";base64,")
    .at(-1)
    .replace(/^data:$/, "");
  return { raw, filename: file.name, mediaType: file.type };
}
