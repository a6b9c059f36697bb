import pytest

from fanflow.dev.markdown import views_of


def outline(views):
    return "".join(
        view if isinstance(view, str) else f"{view['tag']}({outline(view['children'])})"
        for view in views
    )


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("# Title\n**a** `b`\nc", "h4(Title)p(strong(a) code(b)\nc)"),
        ("- one\n- two", "ul(li(one)li(two))"),
        ("|a|\n|-|\n|1|", "table(thead(tr(th(a)))tbody(tr(td(1))))"),
        ("```html\n<b>\n```", "pre(<b>\n)"),
        ("<script>1</script>", "p(<script>1</script>)"),
        ("[x](https://a.example)", "p(a(x))"),
        ("[x](javascript:alert(1))", "p([x](javascript:alert(1)))"),
        ("[x](/tasks) [y](//a.example)", "p(x (/tasks) y (//a.example))"),
        ("![cat](https://a.example/cat.png)", "p(a(Image: cat))"),
        ("[1]: https://a.example", "p([1]: https://a.example)"),
        ("2*3*4 and 2**3 + 4**2 in __init__.py", "p(2*3*4 and 2**3 + 4**2 in __init__.py)"),
        ("**굵게**는 &amp; *so*", "p(strong(굵게)는 & em(so))"),
        ("1999.", None),
        ("#", None),
        ("|a|\n|-|\n|1|extra|", None),
        ("> " * 30 + "deep", None),
        ("x" * 100_001, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_nothing_is_loaded_run_or_lost(text, shown):
    views = views_of(text)
    assert (views and outline(views)) == shown


def test_a_list_keeps_its_numbers():
    [ordered] = views_of("3. three\n7. seven")
    assert [item["attributes"]["value"] for item in ordered["children"]] == ["3", "7"]
