import pytest

from fanflow.urls import is_http_url, without_secrets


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
