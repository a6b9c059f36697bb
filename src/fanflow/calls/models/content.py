"""Putting files and data into the content of a message: a prompt, or a tool's result."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from fanflow.calls.models.agent import Agent, model_name, provider_of
from fanflow.calls.sanitize import strip_control_characters
from fanflow.errors import AgentError
from fanflow.state.attachments import File, file_name_of, file_size_of, media_type_of
from fanflow.state.json_values import as_json
from fanflow.urls import begins_as_url, without_secrets

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
MAX_TOOL_MEDIA_LENGTH = 5 * 2**20  # Anthropic refuses an image with more base64 than this.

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
            texts.append(_text_block(agent, file))
    text = "\n\n".join(filter(None, texts)) if texts[1:] else prompt
    return _combined(text, blocks)


def tool_result_content(agent: Agent, text: str, files: Sequence[File]) -> Any:
    """Return the message content for a tool's result. A file that cannot go in it is described.

    Only Anthropic takes images and PDFs there. A link is given as its URL.
    """
    texts, blocks = [text], []
    for file in files:
        try:
            shown = _in_tool_result(agent, file)
        except (AgentError, ValueError):  # It is not text, or not even base64.
            shown = None
        if isinstance(shown, dict):
            blocks.append(shown)
        else:
            texts.append(shown or unshown_file(file))
    return _combined("\n\n".join(filter(None, texts)), blocks)


def unshown_file(file: File) -> str:
    """Return the words that tell a model of a file that it does not get."""
    return f"(file: {_description(file)}, which cannot be shown to you)"


def _in_tool_result(agent: Agent, file: File) -> str | dict[str, str] | None:
    if "base64" not in file:
        return f"(link: {file['url']}, {_description(file)})"
    if media_type_of(file) not in (*IMAGES, PDF):
        return _text_block(agent, file)
    is_taken = provider_of(agent) == "anthropic" and len(file["base64"]) <= MAX_TOOL_MEDIA_LENGTH
    return _media_block(agent, file) if is_taken else None


def _description(file: File) -> str:
    size = f"{file_size_of(file):,} bytes" if "base64" in file else ""
    return ", ".join(filter(None, (file.get("filename", "unnamed"), media_type_of(file), size)))


def with_images_as_bytes(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return the messages with their base64 images decoded to bytes.

    Given a string that names a file, Ollama's package reads that file, and `/etc/passwd` is also
    valid base64.
    """

    def as_bytes(block: Any) -> Any:
        is_image = isinstance(block, dict) and block.get("type") == "image" and "base64" in block
        return {**block, "base64": b64decode(block["base64"])} if is_image else block

    return [
        each.model_copy(update={"content": list(map(as_bytes, each.content))})
        if isinstance(each.content, list)
        else each
        for each in messages
    ]


def _combined(text: str, blocks: Sequence[dict[str, str]]) -> Any:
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


def _text_block(agent: Agent, file: File) -> str:
    if "base64" not in file:
        raise _bad_file(agent, file, "it is a link, which is never fetched", "send the file itself")
    try:
        text = b64decode(file["base64"]).decode("utf-8-sig")
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text, a PDF, or a PNG, JPEG, GIF or WebP image"
        raise _bad_file(agent, file, problem, "save it as one of those") from None
    text = text.replace("\r\n", "\n").rstrip("\n")
    return f"<file name={as_json(file_name_of(file))}>\n{text}\n</file>"


def _bad_file(agent: Agent, file: File, why: str, hint: str) -> AgentError:
    name = strip_control_characters(file.get("filename") or without_secrets(file_name_of(file)))[
        :200
    ]
    problem = f"the model {model_name(agent)} cannot take the file {name}: {why}"
    return AgentError(problem, code="BAD_FILE", hint=hint)
