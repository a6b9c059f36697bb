"""Reads a Chat Completions request as a run's message, and refuses what a flow cannot do."""

import json
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, get_args
from urllib.parse import unquote_to_bytes

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from fanflow.calls.models.output_type import schema_validator
from fanflow.errors import FlowError
from fanflow.runs.run import Message
from fanflow.server.openai.errors import bad_request
from fanflow.state.attachments import File, as_files, file_name_of, media_type_of
from fanflow.state.chat import Chat, Turn
from fanflow.urls import is_http_url, without_secrets

# A graph file's node asks again without its built-in tool when it reads these words.
NO_TOOLS = "a flow does not support tools, except those of its own models"

# The fields that ask for what no answer of a flow has, each with the reason for refusing it.
_UNSUPPORTED = {
    "tools": NO_TOOLS,
    "functions": NO_TOOLS,
    "web_search_options": NO_TOOLS,
    "logprobs": "a merged answer has no log probabilities",
    "top_logprobs": "a merged answer has no log probabilities",
    "audio": "a flow answers in text",
}

# The last two are from the Responses API, in whose form files of chats are often kept.
_TextType = Literal["text", "refusal", "input_text", "output_text"]


class _Image(BaseModel):
    url: str


class _File(BaseModel):
    file_data: str | None = None
    filename: str = ""


class _Audio(BaseModel):
    data: str
    format: str


class _Part(BaseModel):
    type: Literal[_TextType, "image_url", "file", "input_audio"]
    text: str = ""
    refusal: str = ""
    image_url: Annotated[
        _Image | None,
        BeforeValidator(lambda given: {"url": given} if isinstance(given, str) else given),
    ] = None
    file: _File | None = None
    input_audio: _Audio | None = None

    def as_file(self) -> File:
        """Return a part that is not text as a file. A URL is never fetched."""
        if self.image_url and is_http_url(url := self.image_url.url):
            # A model is sent a link only if it is known to be an image's, and a URL may not say.
            kind = media_type_of({"url": url})
            return {"url": url, "media_type": kind if kind.startswith("image/") else "image/jpeg"}
        if self.image_url and self.image_url.url.startswith("data:"):
            return _file_in(self.image_url.url)
        if self.file and self.file.file_data:
            name = {"filename": self.file.filename} if self.file.filename else {}
            return name | _file_in(self.file.file_data)
        if audio := self.input_audio:
            return {"media_type": f"audio/{audio.format}", "base64": audio.data}
        wanted = "a `url` that is http(s) or data:" if self.type == "image_url" else "its data"
        raise bad_request(f"a part of the type `{self.type}` needs {wanted}", "messages")


def _as_parts(content: object) -> object:
    is_text = isinstance(content, str | None)
    return [{"type": "text", "text": content or ""}] if is_text else content


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[list[_Part], BeforeValidator(_as_parts)] = []
    tool_calls: Any = None
    function_call: Any = None

    @property
    def text(self) -> str:
        return "\n".join(text for part in self.content if (text := part.text or part.refusal))

    @cached_property
    def files(self) -> list[File]:
        return [part.as_file() for part in self.content if part.type not in get_args(_TextType)]


class _JsonSchema(BaseModel):
    description: str | None = None
    value: dict[str, Any] = Field(alias="schema")


class _ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _JsonSchema | None = None

    @property
    def instruction(self) -> str:
        if self.type == "text":
            return ""
        if not self.json_schema:
            return "Give your final answer as a JSON object."
        schema = json.dumps(self.json_schema.value, ensure_ascii=False)
        about = self.json_schema.description or ""
        return f"Give your final answer as JSON that fits this schema:\n{schema}\n{about}".strip()


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel, extra="allow"):
    """The body of a request. Its other fields, such as `temperature`, are the flow's to set."""

    model: str | None = None
    messages: list[_Message]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    response_format: _ResponseFormat | None = None
    metadata: dict[str, str] | None = None
    n: int | None = None

    @classmethod
    def parse(cls, body: bytes) -> "ChatRequest":
        """Return the request in a body, or raise a Refusal that names the field to change."""
        try:
            request = cls.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
        except ValidationError as error:
            first = error.errors()[0]
            param = ".".join(map(str, first["loc"])) or None
            subject = f"`{param}`" if param else "the body"
            raise bad_request(f"{subject} is not valid: {first['msg']}", param) from None
        for param, reason in request._unsupported():
            raise bad_request(f"{reason}; leave out `{param}`", param)
        return request

    def run_message(self) -> Message:
        """Return the run's message. Its question is the user's messages since the last answer."""
        dialogue = [each for each in self.messages if each.role in ("user", "assistant")]
        answers = [index for index, each in enumerate(dialogue) if each.role == "assistant"]
        start = max(answers, default=-1) + 1
        text = _joined(dialogue[start:])
        if not (text.strip() or any(each.files for each in dialogue[start:])):
            raise bad_request("`messages` must end with a user's text, image or file", "messages")
        chat = Chat(
            _joined([each for each in self.messages if each.role in ("system", "developer")]),
            [turn for turn in map(_turn_of, dialogue[:start]) if turn.text.strip()],
            self.response_format.instruction if self.response_format else "",
        )
        try:
            files = as_files([file for each in self.messages for file in each.files])
        except FlowError as error:
            raise bad_request(str(error), "messages") from None
        about = {"request_metadata": self.metadata} if self.metadata else {}
        return Message(text, files=files, about=about, chat=None if chat == Chat() else chat)

    def answer_validator(self) -> Callable[[Any], Any] | None:
        """Return the check of an answer's JSON against `response_format`, or None for text."""
        if not (wanted := self.response_format) or wanted.type == "text":
            return None
        if wanted.type == "json_schema" and not wanted.json_schema:
            raise bad_request("`response_format` needs its `json_schema`", "response_format")
        schema = wanted.json_schema.value if wanted.json_schema else {"type": "object"}
        return schema_validator(
            schema,
            lambda why: bad_request(f"`response_format` is not valid: {why}", "response_format"),
        )

    def _unsupported(self) -> Iterator[tuple[str, str]]:
        given = self.model_extra or {}
        for param, reason in _UNSUPPORTED.items():
            if given.get(param) not in (None, False, []):
                yield param, reason
        if self.n not in (None, 1):
            yield "n", "a run gives one answer"
        for index, each in enumerate(self.messages):
            if each.role in ("tool", "function") or each.tool_calls or each.function_call:
                yield f"messages.{index}", NO_TOOLS


def _joined(messages: Sequence[_Message]) -> str:
    return "\n\n".join(filter(None, (each.text for each in messages)))


def _turn_of(message: _Message) -> Turn:
    """Return an earlier message as text. Its files are named there, and go with the question."""
    names = (f"(file: {without_secrets(file_name_of(file))})" for file in message.files)
    text = "\n".join(filter(None, (message.text, *names)))
    return Turn("user" if message.role == "user" else "assistant", text)


def _file_in(data: str) -> File:
    """Return the file in a `data:` URL or in plain base64, or a link to the one at a URL."""
    if not data.startswith("data:"):
        return {"url" if is_http_url(data) else "base64": data}
    header, _, content = data.removeprefix("data:").partition(",")
    if not header.endswith(";base64"):
        content = b64encode(unquote_to_bytes(content)).decode()
    return {"media_type": header.partition(";")[0], "base64": content}
