"""A proxy or certificate variable that stops a call is named as the cause."""

import asyncio
import ssl
import subprocess
import sys

import pytest

from fanflow import Agent, AgentError, call_agent, call_llm
from fanflow.calls import proxy_and_tls
from tests.support.agents import nobody_listening


@pytest.fixture(params=["agent", "ollama", "openai", "anthropic"])
def problem(request, monkeypatch):
    proxy_and_tls.ssl_context.cache_clear()
    request.addfinalizer(proxy_and_tls.ssl_context.cache_clear)

    async def problem(url):
        with pytest.raises(AgentError) as raised:
            if request.param == "agent":
                await call_agent(url, "?")
            await call_llm(Agent("m", provider=request.param, base_url=url), "?")
        return str(raised.value.problems[0])

    problem.callee = request.param
    return problem


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("ALL_PROXY", "socks5://ann:hunter2@127.0.0.1:{port}", "ALL_PROXY names a SOCKS proxy"),
        ("all_proxy", "socks://ann:hunter2@127.0.0.1:{port}", "ALL_PROXY is not a valid proxy URL"),
        ("NO_PROXY", "localhost,[::1]", "NO_PROXY has an entry that cannot be read"),
        ("NO_PROXY", "fd00::/8", "NO_PROXY has an entry that cannot be read"),
        ("SSL_CERT_FILE", "gone.pem", "SSL_CERT_FILE names gone.pem, which cannot be read"),
        ("HTTP_PROXY", "http://127.0.0.1:{port}", "check HTTP_PROXY too"),
    ],
)
async def test_the_variable_is_named(problem, monkeypatch, variable, value, cause):
    monkeypatch.setitem(sys.modules, "socksio", None)
    with nobody_listening() as url:
        monkeypatch.setenv(variable, value.format(port=url.rpartition(":")[2]))
        said = await problem(url)
    is_unread = (problem.callee, variable) == ("openai", "NO_PROXY")  # With no proxy to bypass.
    assert ("is unreachable" if is_unread else cause) in said
    assert "hunter2" not in said


@pytest.fixture
async def tls_url():
    """Of a server whose certificate is in cert.pem, and that answers 401."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    await asyncio.to_thread(subprocess.run, command.split(), check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain("cert.pem", "key.pem")
    async with await asyncio.start_server(refuse, "127.0.0.1", 0, ssl=context) as server:
        yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def refuse(reader, writer):
    await reader.readuntil(b"\r\n\r\n")
    writer.write(b"HTTP/1.1 401 -\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
    writer.close()


async def test_a_certificate_that_is_not_trusted_is_named(problem, tls_url):
    assert "is not trusted: self" in await problem(tls_url)


@pytest.mark.parametrize("problem", ["agent", "ollama"], indirect=True)
async def test_the_systems_authorities_are_trusted(problem, tls_url, monkeypatch):
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(variable, raising=False)
    system = ssl.get_default_verify_paths()._replace(openssl_cafile="cert.pem")
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: system)
    assert "denied access (HTTP 401)" in await problem(tls_url)
