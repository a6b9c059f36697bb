import pytest

from fanflow import BranchResult, merge_results
from fanflow.dev.markdown import views_of


def outline(views):
    return "".join(
        view if isinstance(view, str) else f"{view['tag']}({outline(view['children'])})"
        for view in views
    )


def as_read(text):
    views = views_of(text)
    return outline(views) if views else text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("# Title\n**a** `b`\nc", "h4(Title)p(strong(a) code(b)\nc)"),
        ("- one\n  more\n  - two", "ul(li(one\nmoreul(li(two))))"),
        ("1. a\n   ```\n   + b\n   ```", "ol(li(apre(+ b\n)))"),
        (" Yes, **so**.", "p(Yes, strong(so).)"),
        ("> a\n> b", "blockquote(p(a\nb))"),
        ("|a|\n|-|\n|1|", "table(thead(tr(th(a)))tbody(tr(td(1))))"),
        ("```html\n<b>\n```", "pre(<b>\n)"),
        ('{"a": "**b**"}', 'pre({"a": "**b**"})'),
        ("[x](https://a.example)", "p(a(x))"),
        ("![cat](https://a.example/cat.png)", "p(a(Image: cat))"),
        ("*So*, (*it is.*) ***both***", "p(em(So), (em(it is.)) em(strong(both)))"),
        ("**a *b*** and **.NET**", "p(strong(a em(b)) and strong(.NET))"),
        ("**95%**입니다, **굵게**는", "p(strong(95%)입니다, strong(굵게)는)"),
        ("これは**「重要」**です", "p(これはstrong(「重要」)です)"),
        (r"**Open** C:\me\.ssh", r"p(strong(Open) C:\me\.ssh)"),
    ],
    ids=lambda value: value[:20],
)
def test_markup_is_rendered(text, shown):
    assert as_read(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        r"C:\Users\me\.ssh and \\host\_share",
        r"^\d+\.\d+$ or \(x\) and \*y\*",
        "Delete *.log and src/*.tmp",
        "Match **/*.py and src/**",
        "2*3*4 and 2**3 + 4**2 in __init__.py, or 가격*수량*세율",
        "char *p = (int*) q, with _id and type_",
        "handlers[0](event) and <std::vector> and [x](javascript:alert(1)) and [y](//a.example)",
        "Write &lt; for <",
        "<script>1</script>",
        "[1]: https://a.example",
        "- old\n+ new",
        "@@ -1 +0 @@\n- old",
        "-old\n+new\n same",
        "server:\n  port: 80",
        "ports:\n  - 80\n  - 443",
        "ports:\n- 80\nhost: a",
        "def f():\n\n    return 1",
        "a:\n\n  b: 1",
        "docker run \\\nimage",
        "* * * * * backup",
        ">>> 1 + 1",
        "> 5",
        "```SELECT 1\nFROM t\n```",
        "Run:\n```ls\n```",
        "1999.",
        "#",
        "|a|\n|-|\n|1|extra|",
        "> " * 30 + "deep",
        "**x** " * 20_000,
    ],
    ids=lambda value: value[:20],
)
def test_what_is_not_markup_is_shown_as_written(text):
    assert as_read(text) in (text, f"p({text})")


def test_a_list_keeps_its_numbers_and_signs():
    items = [item for each in views_of("3) a\n07) b\n- 5 °C") for item in each["children"]]

    assert [item["attributes"]["style"] for item in items] == [
        f'list-style-type: "{marker} "' for marker in ("3)", "07)", "-")
    ]


def test_each_branch_of_a_merged_answer_is_rendered_on_its_own():
    texts = {"a": "```\ncut off", "b[2]": "- old\n+ new", "c": "**whole**"}
    merged = merge_results(BranchResult(name, text=text) for name, text in texts.items())

    assert as_read(merged["output"]["output_text"]) == (
        "section(header([a])pre(cut off))"
        "section(header([b[2]])p(- old\n+ new))"
        "section(header([c])p(strong(whole)))"
    )
