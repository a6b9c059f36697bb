// Manages keyboard focus across redraws, so that no key press reaches an unintended control.

import { byId } from "./dom.js";

const IDLE_TIME = 300; // Milliseconds.

let lastKeyAt = -Infinity;
addEventListener("keydown", () => (lastKeyAt = performance.now()), { capture: true });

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
  if (isIdle && !byId("reader").open) reply.focus();
}
