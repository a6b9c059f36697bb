// The box for questions. The question and its files stay there, so that Enter runs them again.

import { byId, h, render } from "./dom.js";
import { onEnter } from "./parts.js";

const DOUBLE_PRESS = 700; // Milliseconds.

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
    const turn = session.run && session.unfinishedTurn;
    const send = () => this.#send({ contextId: session.run.conversation });
    const status = turn?.status;
    const holds = () => session.run && session.unfinishedTurn?.status === status;
    if (!session.run) {
      session.tell({ words: "No run is open to follow up. Enter starts one." });
    } else if (!turn) {
      send();
    } else if (status !== "paused") {
      session.tell({ words: "This conversation is still running. Follow up once it ends.", holds });
    } else {
      const show = () => {
        session.tell(null);
        session.open(turn.id);
      };
      session.tell({
        words: "This conversation is waiting for your answer. A follow-up would cancel that run.",
        choices: { "Show its question": show, "Cancel it and follow up": send },
        holds,
      });
    }
  }

  #send(fields) {
    const session = this.#session;
    if (session.isSending) {
      const words = "The last question is still on its way, so this one was not sent.";
      return this.isBegun && session.tell({ words });
    }
    const parts = this.box.value.trim() ? [{ text: this.box.value }] : [];
    [this.isBegun, this.#askedAt] = [false, performance.now()];
    this.box.select();
    session.send([...parts, ...this.#files], fields);
  }

  async #attach(files) {
    const room = (this.#session.flow.maxBodyBytes * 3) / 4; // They go as base64.
    if (files.reduce((sum, file) => sum + file.size, 0) > room) {
      const limit = `A question's files may have ${(room / 1e6).toFixed(1)} MB in all`;
      return this.#session.tell({
        words: `${limit}. For more, raise FLOW_MAX_BODY_BYTES in .env.`,
      });
    }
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
  reader.readAsDataURL(file);
  await new Promise((onload, onerror) => Object.assign(reader, { onload, onerror }));
  const raw = file.size ? reader.result.split(",").at(-1) : "";
  return { raw, filename: file.name, mediaType: file.type };
}
