"""Combining a prompt with its files and data into the content of one message."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any

from fanflow.calls.models.agent import Agent, model_name, provider_of
from fanflow.calls.sanitize import strip_control_characters
from fanflow.errors import AgentError
from fanflow.state.attachments import File, file_name_of, media_type_of
from fanflow.state.json_values import as_json
from fanflow.urls import begins_as_url, without_secrets

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"

_UNSUPPORTED = {
    "ollama": ("a PDF", "a link to a PDF", "a link to an image"),
    "openai": ("a link to a PDF",),
}


def content_of(agent: Agent, prompt: str, data: object, files: Sequence[File]) -> Any:
    """Return the message content for a prompt with its data and files.

    Data and text files are appended to the prompt. With no image or PDF, the content is a plain
    string, which is all that some servers accept.
    """
    texts, blocks = [prompt], []
    if data is not None:
        texts.append(f"<data>\n{as_json(data)}\n</data>")
    for file in files:
        if media_type_of(file) in (*IMAGES, PDF):
            blocks.append(_media_block(agent, file))
        else:
            texts.append(
                f"<file name={as_json(file_name_of(file))}>\n{_text_of(agent, file)}\n</file>"
            )
    text = "\n\n".join(filter(None, texts)) if texts[1:] else prompt
    return [*([{"type": "text", "text": text}] if text else []), *blocks] if blocks else text


def _media_block(agent: Agent, file: File) -> dict[str, str]:
    media_type, is_link = media_type_of(file), "base64" not in file
    kind = "a link to " * is_link + ("a PDF" if media_type == PDF else "an image")
    if kind in _UNSUPPORTED.get(provider_of(agent), ()):
        fix = "send the file itself" if is_link else "send its text, or its pages as images"
        raise _bad_file(agent, file, f"it is {kind}", f"{fix}, or use another provider")
    block = {"type": "file" if media_type == PDF else "image", "mime_type": media_type}
    if not is_link:
        name = {"filename": file.get("filename") or "file.pdf"} if media_type == PDF else {}
        return block | name | {"base64": b64encode(b64decode(file["base64"])).decode()}
    if not begins_as_url(file["url"]):  # A self-hosted server might read a `file:` URL.
        raise _bad_file(agent, file, "its URL is not http or https", "send the file itself")
    return block | {"url": file["url"]}


def _text_of(agent: Agent, file: File) -> str:
    if "base64" not in file:
        raise _bad_file(agent, file, "it is a link, which is never fetched", "send the file itself")
    try:
        text = b64decode(file["base64"]).decode("utf-8-sig")
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text, a PDF, or a PNG, JPEG, GIF or WebP image"
        raise _bad_file(agent, file, problem, "save it as one of those") from None
    return text.replace("\r\n", "\n").rstrip("\n")


def _bad_file(agent: Agent, file: File, why: str, hint: str) -> AgentError:
    name = strip_control_characters(file.get("filename") or without_secrets(file_name_of(file)))[
        :200
    ]
    problem = f"the model {model_name(agent)} cannot take the file {name}: {why}"
    return AgentError(problem, code="BAD_FILE", hint=hint)
