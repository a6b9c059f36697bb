// Reading an A2A task.

const STATUSES = {
  TASK_STATE_SUBMITTED: "running",
  TASK_STATE_WORKING: "running",
  TASK_STATE_INPUT_REQUIRED: "paused",
  TASK_STATE_COMPLETED: "ok",
  TASK_STATE_FAILED: "failed",
  TASK_STATE_CANCELED: "cancelled",
};

/** In the words that nodes and branches use. */
export const statusOf = (task) => STATUSES[task.status.state];

export const textOf = (holder) => (holder?.parts ?? []).map((part) => part.text ?? "").join("");
export const dataOf = (holder) => holder?.parts.find((part) => "data" in part)?.data;
export const filesOf = (holder) => (holder?.parts ?? []).filter((part) => part.url || part.raw);
/** In words, for the `run` and for each of its `nodes`. A run that made no call has none. */
export const spentBy = (task) => task.metadata?.spent;
export const questionOf = (task) => textOf(task.history[0]) || "(no text)";
