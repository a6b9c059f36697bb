import pytest

from fanflow.urls import display_address, is_http_url, secrets_in, without_secrets


@pytest.mark.parametrize(
    ("address", "shown", "usable"),
    [
        ("https://token@a.example/x?key=1#y", "https://a.example/x", "https://a.example/x#y"),
        ("http://ann:pa/s#s@w@a.example:81/", "http://a.example:81/", None),
        ("https://a.example/?v=2&api_key[]=1", "https://a.example/", "https://a.example/"),
        ("https://a.example/?bypass=1", "https://a.example/", "https://a.example/?bypass=1"),
        ("ssh://git@a.example/x.git", "ssh://a.example/x.git", "ssh://git@a.example/x.git"),
        ("ann:pass@a.example", "a.example", None),
        (
            "https://a.example/@team/agent",
            "https://a.example/@team/agent",
            "https://a.example/@team/agent",
        ),
        ("demo:echo", "demo:echo", "demo:echo"),
    ],
)
def test_an_address_loses_its_secrets(address, shown, usable):
    assert without_secrets(address) == shown
    assert usable in (None, without_secrets(address, still_usable=True))


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://ann:pw@a.example:8443/sk-1/mcp?key=1#y", "https://a.example:8443"),
        ("https://a.example:8443/team/@sk-1/mcp", "https://a.example:8443"),
        ("https://a.example?mail=ann@sk-1", "https://a.example"),
        ("http://[::1]:9/sk-1", "http://[::1]:9"),
        ("http://ann:pa/s#s@w@a.example:81/sk-1", "http://a.example:81/…"),
        ("http://a.example:port/sk-1", "http://a.example:port/…"),
        ("https:/a.example/sk-1", "https:/a.example/…"),
        ("a.example/sk-1/mcp", "a.example/…"),
        ("gpu-box:8000/sk-1", "gpu-box:8000/…"),
        *((kept, kept) for kept in ("demo:echo", "team/weather", "./conf/agents.yaml")),
    ],
)
def test_an_address_is_displayed_as_its_host(address, shown):
    assert display_address(address) == shown


def test_all_of_a_url_after_its_host_is_secret_but_the_plain_words_of_its_path():
    found = secrets_in("https://ann:pw@a.example/weather/key=a%2Fb1/?code=x+y")
    in_path = {"weather/key=a%2Fb1", "weather/key=a/b1", "a%2Fb1", "a/b1"}
    assert set(found) == {"ann", "pw", "x+y", "x y", *in_path}
    assert secrets_in("https://a.example/weather") == []


def test_what_is_an_http_url():
    good = ["http://a", "HTTPS://a.example:8443/x y?z", "http://[::1]:9/"]
    bad = [
        "a.example",
        "ftp://a",
        "http://",
        "http://a b",
        "http://a:0",
        "http://a:99999",
        "http://[::",
    ]
    assert list(filter(is_http_url, good + bad)) == good
