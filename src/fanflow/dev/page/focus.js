// Manages keyboard focus across redraws, so that no key press reaches an unintended control.

import { byId } from "./dom.js";

const IDLE_TIME = 300; // Milliseconds.

let lastKeyAt = -Infinity;
addEventListener("keydown", () => (lastKeyAt = performance.now()), { capture: true });
addEventListener("keydown", (event) => {
  const hasModifier = event.ctrlKey || event.metaKey;
  if (event.key !== "/" || hasModifier || event.target.closest("textarea, dialog")) return;
  event.preventDefault();
  focusBox();
});

/** Focuses the reply box if the open run has a question, and otherwise the question box. */
export function focusBox() {
  const box = byId("reply") ?? byId("ask").elements.text;
  box.focus();
  if (box === byId("reply")) box.selectionStart = box.value.length;
}

/**
 * Moves the focus from the list to the reply box of the run that was chosen there. If the box has
 * text, this waits for the keys to rest, so that a second Enter does not send that.
 */
export function focusOpenedRun() {
  const [link, reply] = [document.activeElement, byId("reply")];
  if (!reply || !link.matches("#history a[aria-current]")) return;
  if (reply.value && performance.now() - lastKeyAt < IDLE_TIME) setTimeout(focusOpenedRun, 50);
  else focusBox();
}

/**
 * Runs `change`, and restores the focus afterwards. If the focused control is gone, the focus moves
 * to the run's heading, where Enter does nothing.
 */
export function keepingFocus(change, composer) {
  const [focused, earlierReply] = [document.activeElement, byId("reply")];
  change();
  if (document.activeElement === document.body && focused !== document.body) {
    (focused.isConnected ? focused : byId("question"))?.focus({ preventScroll: true });
  }
  const reply = byId("reply");
  if (reply && reply !== earlierReply) setTimeout(focusIfIdle, IDLE_TIME, reply, composer);
}

/** Focuses the reply box of a new question from the flow, unless the user is busy elsewhere. */
function focusIfIdle(reply, composer) {
  const idleTargets = [document.body, byId("question"), !composer.isDirty && composer.textarea];
  const isIdle =
    performance.now() - lastKeyAt >= IDLE_TIME && idleTargets.includes(document.activeElement);
  if (isIdle && reply.isConnected && !byId("reader").open) focusBox();
}
