// A caller written on @a2a-js/sdk: URL KEY TRANSPORT. Run it from the folder that has the SDK.

import {
  AgentCard,
  CancelTaskRequest,
  GetTaskRequest,
  SendMessageRequest,
  TaskState,
} from "@a2a-js/sdk";
import { ClientFactory, ClientFactoryOptions } from "@a2a-js/sdk/client";

const [url, key, transport] = process.argv.slice(-3);
const signed = { serviceParameters: { Authorization: `Bearer ${key}` } };
const options = ClientFactoryOptions.createFrom(ClientFactoryOptions.default, {
  preferredTransports: [transport],
});
const client = await new ClientFactory(options).createFromUrl(url);

const textOf = ({ parts }) =>
  parts.map(({ content }) => (content.$case === "text" ? content.value : "")).join("");

const request = (text, taskId) =>
  SendMessageRequest.fromJSON({
    message: { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text }], taskId },
  });

async function stream(text, taskId) {
  const heard = { text: "", answered: [] };
  for await (const { payload } of client.sendMessageStream(request(text, taskId), signed)) {
    const { $case: kind, value } = payload;
    if (kind === "task") heard.id = value.id;
    if (kind === "artifactUpdate") {
      heard.text = (value.append ? heard.text : "") + textOf(value.artifact);
    }
    if (kind === "statusUpdate" && value.status.message) {
      const data = value.status.message.parts[0].content.value;
      if (data.status === "ok") heard.answered.push(data.source);
      heard.said = textOf(value.status.message);
    }
  }
  return heard;
}

const sent = await client.sendMessage(request("hello"), signed);
const got = await client.getTask(GetTaskRequest.fromJSON({ id: sent.id }), signed);
const streamed = await stream("chunks");
const paused = await stream("ask:a");
const resumed = await stream("yes", paused.id);
const dropped = await client.sendMessage(request("ask:c"), signed);
const cancelled = await client.cancelTask(CancelTaskRequest.fromJSON({ id: dropped.id }), signed);
const card = AgentCard.fromJSON(await client.getAgentCard());

console.log(
  JSON.stringify({
    scheme: card.securitySchemes.bearer.scheme.value.scheme,
    sent: textOf(sent.artifacts[0]),
    got: textOf(got.artifacts[0]),
    streamed: streamed.text,
    answered: streamed.answered.sort(),
    question: paused.said,
    resumed: resumed.text,
    cancelled: TaskState[cancelled.status.state].replace("TASK_STATE_", "").toLowerCase(),
  }),
);
