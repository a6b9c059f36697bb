// The server. Runs are started, answered and cancelled over A2A, as by any caller.

/** The server was reached, and said no. */
export class Refusal extends Error {}

export const getFlow = () => get("/dev/flow");
export const getRuns = (count, stamp = "") => get("/dev/runs", { count, stamp });
export const getNews = (id, known) => get(`/dev/runs/${encodeURIComponent(id)}`, known);
export const getMarkdown = async (texts) => read(await post("/dev/markdown", texts));
export const cancel = async (id) => read(await call("CancelTask", { id }));

/** Gives the run's id. `fields` have a `contextId` to follow up, or a `taskId` to answer. */
export async function send(parts, fields) {
  const message = { messageId: crypto.randomUUID(), role: "ROLE_USER", parts, ...fields };
  // Only the run of a stream passes on text as it is written. It goes on without its stream.
  const response = await call("SendStreamingMessage", { message });
  if (response.status === 413) throw new Refusal("the request is over FLOW_MAX_BODY_BYTES");
  const isStream = response.headers.get("content-type").includes("event-stream");
  const reply = isStream ? checked(await firstEventOf(response)) : await read(response);
  return reply.result.task.id;
}

async function firstEventOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [text, event] = ["", null];
  while (!event) {
    const { done, value } = await reader.read();
    if (done) throw new Refusal("the flow's process has ended");
    text += value;
    event = value.includes("\n") && text.match(/(?:^|\n)data:([^\n]*)\n/);
  }
  reader.cancel();
  return JSON.parse(event[1]);
}

const get = async (path, query) => read(await fetch(`${path}?${new URLSearchParams(query)}`));
const call = (method, params) => post("/", { jsonrpc: "2.0", id: 1, method, params });
const read = async (response) => checked(await response.json());

function post(path, body) {
  const headers = { "Content-Type": "application/json", "A2A-Version": "1.0" };
  return fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
}

function checked(reply) {
  if (!reply?.error) return reply;
  throw Object.assign(new Refusal(reply.error.message), { code: reply.error.code });
}
