// The server. Runs are started, followed, answered and cancelled over A2A, as by any caller.

const LISTED_RUNS = 50;

/** The server was reached, and said no. */
export class Refusal extends Error {}

export const getFlow = () => get("/dev/flow");
export const getEvents = (id) => get(`/dev/runs/${encodeURIComponent(id)}/events`);
export const getTask = (id) => call("GetTask", { id });
export const cancelTask = (id) => call("CancelTask", { id });
export const subscribe = (id, signal) => stream("SubscribeToTask", { id }, signal);
export const listTasks = (pageSize = LISTED_RUNS) => call("ListTasks", { pageSize });

/** `ids` has a `contextId` to follow up, or a `taskId` to answer a question. */
export function send(text, ids, signal) {
  const message = { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text }], ...ids };
  return stream("SendStreamingMessage", { message }, signal);
}

async function get(path) {
  return checked(await (await fetch(path)).json());
}

async function call(method, params) {
  return checked(await (await post(method, params)).json()).result;
}

async function* stream(method, params, signal) {
  const response = await post(method, params, signal);
  if (!response.headers.get("content-type").includes("event-stream")) {
    checked(await response.json());
  }
  for await (const line of linesOf(response)) {
    if (line.startsWith("data:")) yield checked(JSON.parse(line.slice("data:".length))).result;
  }
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    yield* lines;
  }
}

async function post(method, params, signal) {
  const response = await fetch("/", {
    method: "POST",
    headers: { "Content-Type": "application/json", "A2A-Version": "1.0" },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    signal,
  });
  if (response.status === 413) throw new Refusal("the text is over FLOW_MAX_BODY_BYTES");
  return response;
}

function checked(reply) {
  if (reply.error) throw new Refusal(reply.error.message);
  return reply;
}
