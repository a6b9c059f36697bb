"""Looking up an agent's address by its id, in an HTTP registry or a YAML file."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from urllib.parse import quote

import yaml

from fanflow.calls.a2a.cache import Cache
from fanflow.calls.a2a.cards import address_in, is_card
from fanflow.calls.http import Server, json_of
from fanflow.calls.retry import HttpFailure, time_limit, with_retries
from fanflow.errors import AgentError, did_you_mean
from fanflow.settings import Settings
from fanflow.urls import begins_as_url, display_address

TIMEOUT = 30.0
MAX_FILE_BYTES = 2**20

_FILE_FORMAT_HINT = "write one `id: https://…` on each line"


@dataclass(frozen=True)
class RegistryEntry:
    """An agent's URL, and its card if the registry returned one."""

    url: str
    card: object = None


class UnknownAgent(AgentError):
    """The registry answered, but has no agent with this id."""

    def __init__(self, agent_id: str, hint: str) -> None:
        super().__init__(f'the registry has no agent "{display_address(agent_id)}"', hint=hint)


_entry_cache = Cache[RegistryEntry]()


class RegistryClient:
    """Resolves agent ids to A2A URLs. Omitted arguments come from `FLOW_REGISTRY_*` settings."""

    def __init__(
        self,
        host: str | None = None,
        *,
        path: str | None = None,
        url_field: str | None = None,
        token: str | None = None,
    ) -> None:
        settings = Settings()
        self._host = str(host or settings.registry_host or "").strip().rstrip("/")
        self._path = path or settings.registry_path
        self._url_field = url_field or settings.registry_url_field
        # The configured token must not be sent to any registry but the configured one.
        is_configured = (settings.registry_host or self._host).strip().rstrip("/") == self._host
        self._token = token or (settings.registry_token if is_configured else None)

    async def resolve_url(self, agent_id: str) -> str:
        """Return the URL of the agent with this id, or raise AgentError."""
        return (await self._look_up(agent_id)).url

    async def _look_up(self, agent_id: str) -> RegistryEntry:
        if not self._host:
            raise AgentError(
                f'"{display_address(agent_id)}" is not a URL, '
                "and there is no registry to look it up in",
                hint="begin it with http:// or https://, or set FLOW_REGISTRY_HOST",
            )
        if not begins_as_url(self._host):
            return _look_up_in_file(self._host, agent_id)
        return await _entry_cache.get(self._cache_key(agent_id), partial(self._fetch, agent_id))

    def _invalidate(self, agent_id: str) -> None:
        _entry_cache.invalidate(self._cache_key(agent_id))

    def _cache_key(self, agent_id: str) -> Hashable:
        return (self._host, self._path, self._url_field, self._token, agent_id)

    async def _fetch(self, agent_id: str) -> RegistryEntry:
        server = self._server(agent_id)
        try:
            async with time_limit(TIMEOUT, server.name, server.address_hint) as deadline:
                response = await with_retries(partial(server.get, server.url), deadline)
                return self._parse_entry(json_of(response), agent_id)
        except HttpFailure as failure:
            if failure.status == 404:
                hint = "give the agent's id, which may not be its name, or check FLOW_REGISTRY_PATH"
                raise UnknownAgent(agent_id, hint) from None
            # The retries are used up. Given an HttpFailure, the calling `send` would retry too.
            raise AgentError(str(failure), hint=failure.hint) from failure

    def _server(self, agent_id: str) -> Server:
        if "{id}" not in self._path:
            raise AgentError(
                "the registry's path has no {id} in it",
                hint="set FLOW_REGISTRY_PATH to something like /agents/{id}",
            )
        escaped = quote(agent_id, safe="")
        if not escaped.strip("."):  # `..` would climb out of the path.
            escaped = escaped.replace(".", "%2E")
        return Server.at(
            f"{self._host}/{self._path.lstrip('/').replace('{id}', escaped)}",
            name=f"the registry {display_address(self._host)}",
            headers={"Authorization": f"Bearer {self._token}"} if self._token else {},
            address_hint="start it, or correct FLOW_REGISTRY_HOST",
            access_hint="set FLOW_REGISTRY_TOKEN to a token that it accepts",
        )

    def _parse_entry(self, reply: object, agent_id: str) -> RegistryEntry:
        url = reply
        for name in self._url_field.split("."):
            url = url.get(name) if isinstance(url, dict) else None
        if isinstance(url, str) and begins_as_url(url):
            return RegistryEntry(url)
        fields = ", ".join(reply) if isinstance(reply, dict) else "none"
        if is_card(reply) and begins_as_url(address := address_in(reply)):
            return RegistryEntry(address, reply)
        raise AgentError(
            f'the registry\'s entry for "{display_address(agent_id)}" '
            f'has no URL in "{self._url_field}"',
            hint=f"set FLOW_REGISTRY_URL_FIELD to the field that holds it; its fields: {fields}",
        )


def _look_up_in_file(path: str, agent_id: str) -> RegistryEntry:
    urls = _parse_file(_read_file(path), path)
    if agent_id not in urls:
        raise UnknownAgent(agent_id, did_you_mean(agent_id, urls) or f"add it to {path}")
    return RegistryEntry(urls[agent_id])


def _read_file(path: str) -> str:
    try:
        file = Path(path).expanduser()
        if file.stat().st_size > MAX_FILE_BYTES:
            raise _bad_file("it is over 1 MiB", path, "use an HTTP registry for so many agents")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise _bad_file("it is not UTF-8", path, "save it as UTF-8") from None
    except OSError as error:
        raise AgentError(
            f"the registry file {display_address(path)} cannot be read",
            hint=f"set FLOW_REGISTRY_HOST to a YAML file, or to an http(s) URL ({error.strerror})",
        ) from None


@lru_cache(maxsize=8)
def _parse_file(text: str, path: str) -> Mapping[str, str]:
    """Parse a registry file into a mapping of ids to URLs.

    It reads YAML's nodes, which have line numbers, and in which `no` and `007` stay strings.
    """
    urls: dict[str, str] = {}
    for key, value in _yaml_pairs(text, path):
        at = f"{path}:{key.start_mark.line + 1}"
        if not (isinstance(key, yaml.ScalarNode) and isinstance(value, yaml.ScalarNode)):
            raise _bad_file("an entry is not an id and a URL", at)
        if not (begins_as_url(value.value) or value.value.startswith("demo:")):
            raise _bad_file(f'the address of "{key.value}" does not begin with http', at)
        if key.value in urls:
            raise _bad_file(f'"{key.value}" is in it twice', at, "remove one of them")
        urls[key.value] = value.value.strip()
    return urls


def _yaml_pairs(text: str, path: str) -> list[tuple[yaml.Node, yaml.Node]]:
    try:
        root = yaml.compose(text.replace("\N{NO-BREAK SPACE}", " "), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = f"{_FILE_FORMAT_HINT} ({error.problem})"
        raise _bad_file("it is not YAML", f"{path}:{line}", hint) from None
    except (yaml.YAMLError, RecursionError):
        raise _bad_file("it is not YAML", path) from None
    if root and not isinstance(root, yaml.MappingNode):
        raise _bad_file("it is not a mapping of ids to URLs", path)
    return list(root.value) if root else []


def _bad_file(problem: str, at: str, hint: str = _FILE_FORMAT_HINT) -> AgentError:
    return AgentError(f"the registry file cannot be used: {problem}", at=at, hint=hint)
