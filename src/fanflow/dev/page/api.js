// Calls to the server. Runs are started, answered and cancelled over A2A, as any client would.

/** An error that the server returned, as opposed to a failure to reach it. */
export class ServerError extends Error {}

export const getFlow = () => get("/dev/flow");
export const getRuns = (count, stamp = "") => get("/dev/runs", { count, stamp });
export const getRunUpdate = (id, cursor) => get(`/dev/runs/${encodeURIComponent(id)}`, cursor);
export const getMarkdown = async (texts) => parse(await post("/dev/markdown", texts));
export const stopBlocked = async () => parse(await post("/dev/stop-blocked", null));
export const cancel = async (id) => parse(await call("CancelTask", { id }));

/**
 * Sends a message, and returns its run's id. `fields` holds its `messageId`, and a `contextId` to
 * follow up in a conversation, or a `taskId` to answer a paused run.
 */
export async function send(parts, fields) {
  const message = { role: "ROLE_USER", parts, ...fields };
  // Only a streaming request makes the run emit text as it is written. The run continues after
  // the stream is closed.
  const response = await call("SendStreamingMessage", { message });
  if (response.status === 413) throw new ServerError("the request is over FLOW_MAX_BODY_BYTES");
  const isStream = response.headers.get("content-type").includes("event-stream");
  const reply = isStream ? throwIfError(await firstEventOf(response)) : await parse(response);
  return reply.result.task.id;
}

async function firstEventOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [text, event] = ["", null];
  while (!event) {
    const { done, value } = await reader.read();
    if (done) throw new ServerError("the flow's process has ended");
    text += value;
    event = value.includes("\n") && text.match(/(?:^|\n)data:([^\n]*)\n/);
  }
  reader.cancel();
  return JSON.parse(event[1]);
}

const get = async (path, query) => parse(await fetch(`${path}?${new URLSearchParams(query)}`));
const call = (method, params) => post("/", { jsonrpc: "2.0", id: 1, method, params });
const parse = async (response) => throwIfError(await response.json());

function post(path, body) {
  const headers = { "Content-Type": "application/json", "A2A-Version": "1.0" };
  return fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
}

function throwIfError(reply) {
  if (!reply?.error) return reply;
  throw Object.assign(new ServerError(reply.error.message), { code: reply.error.code });
}
