// Where the focus goes when the page changes. No key may land where the user did not aim it.

import { byId } from "./dom.js";

const LULL = 300; // Milliseconds.

let lastKeyAt = -Infinity;
addEventListener("keydown", () => (lastKeyAt = performance.now()), { capture: true });

/** When its control is gone, it goes to the run's heading, where Enter does nothing. */
export function keepingFocus(change, composer) {
  const [focused, earlierReply] = [document.activeElement, byId("reply")];
  change();
  if (document.activeElement === document.body && focused !== document.body) {
    (focused.isConnected ? focused : byId("question"))?.focus({ preventScroll: true });
  }
  const reply = byId("reply");
  if (reply && reply !== earlierReply) setTimeout(offerFocus, LULL, reply, composer);
}

/** A new question from the flow gets it only from a user who is doing nothing else. */
function offerFocus(reply, composer) {
  const resting = [document.body, byId("question"), !composer.isBegun && composer.box];
  const isIdle = performance.now() - lastKeyAt >= LULL && resting.includes(document.activeElement);
  if (isIdle && !byId("reader").open) reply.focus();
}
