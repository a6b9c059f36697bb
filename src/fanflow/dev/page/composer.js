// The question box. The question and its files stay in it, so that Enter runs them again.

import { byId, h, render } from "./dom.js";
import { onEnter } from "./widgets.js";

const DOUBLE_PRESS = 700; // Milliseconds.

export class Composer {
  /** Whether the user has typed a question that has not been sent yet. */
  isDirty = false;

  #form = byId("ask");
  #session;
  #files = []; // The attached files, as A2A parts.
  #askedAt = -Infinity;

  constructor(session) {
    this.#session = session;
    const { text, files, attach, followUp } = this.#form.elements;
    this.textarea = text;
    text.oninput = () => (this.isDirty = text.value !== "");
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
    this.textarea.value = text;
    this.#send();
  }

  #submit(followsUp) {
    const isRepeat = !this.isDirty && performance.now() - this.#askedAt < DOUBLE_PRESS;
    if (isRepeat || !(this.textarea.value.trim() || this.#files.length)) return;
    if (followsUp) this.#followUp();
    else this.#send();
  }

  #followUp() {
    const session = this.#session;
    const turn = session.run && session.unfinishedTurn;
    const send = () => this.#send({ contextId: session.run.conversation });
    const status = turn?.status;
    const isCurrent = () => session.run && session.unfinishedTurn?.status === status;
    if (!session.run) {
      session.setNotice({ text: "No run is open to follow up. Enter starts one." });
    } else if (!turn) {
      send();
    } else if (status !== "paused") {
      session.setNotice({
        text: "This conversation is still running. Follow up once it ends.",
        isCurrent,
      });
    } else {
      const show = () => {
        session.setNotice(null);
        session.open(turn.id);
      };
      session.setNotice({
        text: "This conversation is waiting for your answer. A follow-up would cancel that run.",
        choices: { "Show its question": show, "Cancel it and follow up": send },
        isCurrent,
      });
    }
  }

  #send(fields) {
    const session = this.#session;
    if (session.isSending) {
      const text = "The previous question is still being sent, so this one was not.";
      return this.isDirty && session.setNotice({ text });
    }
    const parts = this.textarea.value.trim() ? [{ text: this.textarea.value }] : [];
    [this.isDirty, this.#askedAt] = [false, performance.now()];
    this.textarea.select();
    session.send([...parts, ...this.#files], fields);
  }

  async #attach(files) {
    const maxBytes = (this.#session.flow.maxBodyBytes * 3) / 4; // Base64 adds a third.
    if (files.reduce((sum, file) => sum + file.size, 0) > maxBytes) {
      const limit = `A question's files are limited to ${(maxBytes / 1e6).toFixed(1)} MB in total`;
      return this.#session.setNotice({
        text: `${limit}. For more, raise FLOW_MAX_BODY_BYTES in .env.`,
      });
    }
    this.#files.push(...(await Promise.all(files.map(partOf))));
    this.#session.setNotice(null);
  }

  #fileView(file) {
    const onclick = () => {
      this.#files = this.#files.filter((each) => each !== file);
      this.#session.setNotice(null);
    };
    const remove = h("button.plain", { onclick, "aria-label": `Remove ${file.filename}` }, "×");
    return h("li", {}, file.filename, remove);
  }
}

async function partOf(file) {
  const reader = new FileReader();
  reader.readAsDataURL(file);
  await new Promise((onload, onerror) => Object.assign(reader, { onload, onerror }));
  const raw = file.size ? reader.result.split(",").at(-1) : "";
  return { raw, filename: file.name, mediaType: file.type };
}
