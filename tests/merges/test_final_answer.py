"""The answer that a reply marks, the choice that it gives, and when two answers are equal."""

import pytest

from fanflow import final_answer
from fanflow.merges.choices import choice_in
from fanflow.merges.equality import comparable


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ('```json\n{"reasoning": "Two and two.", "answer": "4"}\n```', "4"),
        ('{"reasoning": "She said "hi",\nso", "answer": 1,200\n}', "1,200"),
        ('{"answer": "4", "reasoning": "So the answer is 4 in all. Answer: four"}', "4"),
        ('{"answer": ["a", "b"]}', '["a", "b"]'),
        ('{"Final Answer": "caf\\u00e9"', "café"),
        (r"First \boxed{3}, but then $\boxed{\frac{1}{2}}$.", r"\frac{1}{2}"),
        (r"\[ \boxed{\text{\$1{,}200}} \]", "$1,200"),
        ("Six cost 12, so the answer is 2.5. I hope that helps!", "2.5"),
        ("The answer is **42** days because a week has 7.", "42 days"),
        ("The correct answer is (B).\n\nThe others are not.", "B"),
        ("The answer is: \n\n4", "4"),
        ('So my final answer is "St. Louis".', "St. Louis"),
        ("The answer is 7. Wait, no.\r\n\r\n**Final answer:** 8\r\nConfidence: high", "8"),
        ("*Answer:* _Lima_", "Lima"),
        ("That makes four. Answer: 4", "4"),
        ("### Answer\n42", "42"),
        ("It takes 3 * 4 = 12 hours.\n#### 12", "12"),
        ("Hm. <answer> 12 </answer>", "12"),
        ("The answer is 4. I hope the answer is useful, and the answer is correct.", "4"),
        ("Answer: SELECT a\nFROM b", "SELECT a\nFROM b"),
        ("Answer: Do this:\n\nOpen it.\n\nShut it.", "Do this:\n\nOpen it.\n\nShut it"),
        ("So the answer to your question is Oslo.", "Oslo"),
        ("Answer：Oslo", "Oslo"),
        ("The answer is Prof. Ito. She wrote it.", "Prof. Ito"),
        ("Answer: 1. Boil water\n2. Add tea", "1. Boil water\n2. Add tea"),
        ("<answer><i>Emma</i> by Austen</answer>", "<i>Emma</i> by Austen"),
        ("<answer>The answer is 9</answer>", "9"),
        (r"\boxed{9\text{ kg}}", "9 kg"),
        ('```python\nrow = {"answer": n}\nsave(row)\n```', 'row = {"answer": n}\nsave(row)'),
        ("```python\nprint(3 * 3)\n```\nAnswer: 9", "9"),
        ("```plaintext\nAnswer: 9\n\n```", "9"),
        ("**Refund**", "Refund"),
        (" “Refund”. ", "Refund"),
        ("```\n`refund`\n```", "refund"),
    ],
)
def test_the_last_marked_answer_is_taken_without_its_wrapping(reply, answer):
    assert final_answer(reply) == answer


@pytest.mark.parametrize(
    "reply",
    [
        "She has 3 cats and 4 dogs, which makes 7",
        "#### Summary\nIt is long.",
        "If the answer is yes, call us.",
        "The answer is simple. Use a dict.",
        "The answer is not among the options.",
        "The answer is straightforward. Restart it.",
        "I don't think the answer is 9. Try 10.",
        "You might think that the answer is 9. It is 10.",
        "The answer is 9. Wait, I dropped one, so 10.",
        "Answer: 9\n\nCorrection: there are 10.",
        'print(f"The answer is {x}")',
        "class Quiz:\n    answer: int",
        '{"answer": null}',
        r"So it is \boxed{1",
        '"a" or "b"',
        "2**3**4",
        "",
    ],
)
def test_with_no_mark_it_is_the_whole_text(reply):
    assert final_answer(reply) == reply


@pytest.mark.parametrize(
    "equal",
    [
        ["1,000", "1000.0", "$1000", "$1,000.00", "+1000", "1.0e3", 1000, 1000.0],
        ["3,5", "3.50", 3.5],
        ["-$5", "$-5", "−5", -5],
        ["€1,000", "1000 €"],
        ["1,000 days", "1000.0 Days."],
        ["70 %", "70.0%"],
        ['{"A": 1, "b": ["X."]}', {"b": ["x"], "a": 1.0}],
    ],
)
def test_equal_answers(equal):
    assert len(set(map(comparable, equal))) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("3 days", "3 weeks"),
        ("3 days", "3"),
        ("007", "7"),
        ("12345678901234567890", "12345678901234567891"),
        ("1234567890123456", "1234567890123456.0"),
        ("1e3", "1000"),
        ("€5", "£5"),
        ("5%", "5"),
        ("1.2.30", "1.2.3"),
        ([1, 2], [2, 1]),
    ],
)
def test_different_answers(one, other):
    assert comparable(one) != comparable(other)


LABELS, LETTERS = ("Refund", "bug", "bug report", "feature_request", "C#", "C"), (*"ABCEI",)


@pytest.mark.parametrize(
    ("choices", "reply", "choice"),
    [
        (LABELS, "**refund**", "Refund"),
        (LABELS, "It is no bug. The answer is a refund.", "Refund"),
        (LABELS, "Category: refund\nThey mention a bug, but want money.", "Refund"),
        (LABELS, "- refund: no\n- bug: yes\n\n## Bug.", "bug"),
        (LABELS, "Bug report (it crashes)", "bug report"),
        (LABELS, "Feature request - they want more", "feature_request"),
        (LABELS, '{"label": "x", "answer": "BUG"}', "bug"),
        (LABELS, "B) bug", "bug"),
        (LABELS, "I would classify this as a bug.", "bug"),
        (LABELS, "C#", "C#"),
        (LABELS, '```json\n{"why": "It crashes.",\n"kind": "Bug"}\n```', "bug"),
        (LABELS, '{"first": "bug", "second": "refund"}', None),
        (LABELS, '{"answer": "unsure", "ruled_out": "bug"}', None),
        (LABELS, "<kind>bug</kind>", "bug"),
        (LABELS, "So the category is bug because it crashes.", "bug"),
        (LABELS, "Answer: refund\nActually, nothing was paid.\nKind: bug", "bug"),
        (LABELS, "Answer: refund\nWait, nothing was paid.", None),
        (LABELS, "Bug: false", None),
        (LABELS, "It is unlikely that this is a bug.", None),
        (LABELS, "Bug, or maybe refund", None),
        (LABELS, "Bug: 20%, Refund: 80%", None),
        (LABELS, "Bug, not refund", "bug"),
        (LABELS, "类别：bug（崩溃）", "bug"),
        (LABELS, "Refund\nActually, it only crashes.", None),
        (LETTERS, "Answer: (B) 4 N/C", "B"),
        (LETTERS, "Answer: B, C", None),
        (LABELS, "This is not a refund.", None),
        (LABELS, "Not: refund", None),
        (LABELS, "Refunds are slow.\nIt is unclear whether this is a bug.", None),
        (LABELS, "bug-free", None),
        (LABELS, "Options: refund, bug or C", None),
        (LABELS, "refund\nbug", None),
        (LETTERS, "B) continuous", "B"),
        (LETTERS, "The answer is (B", "B"),
        (LETTERS, "Long thoughts.\nSo the correct option is:\nE. The last one.", "E"),
        (LETTERS, "It is not listed, but the closest is (I).", None),
        (LETTERS, "The closest is (I).", "I"),
        (LETTERS, "Option C is correct.", "C"),
        (LETTERS, "The best option is (C) Oslo.", "C"),
        (LETTERS, "Answer: E. A and B", "E"),
        (LETTERS, "Answer: B) Oslo or C) Bern", None),
        (LETTERS, "Answer:\n(A) too low\n(B) fits", None),
        (LETTERS, "A study of cats", None),
        (LETTERS, "I think so. The area is A.", None),
        (LETTERS, "E.g., this", None),
        (LETTERS, "The answer is (B) and (C).", None),
        (LETTERS, "Let us see.\n(A) is short.\n(B) is wrong, as", None),
        (("yes", "no"), "No, it is not.", "no"),
        (("yes", "no"), "No idea", None),
        ((*"12345",), "Rating: 4", "4"),
        ((*"12345",), "3.5", None),
        ((*"12345",), "2–3", None),
        (("buy", "wait"), "Wait. Prices are falling.", "wait"),
        (("buy", "wait"), "Prices are falling.\nWait.", "wait"),
        (("正面", "负面"), "情感：负面，因为太慢", "负面"),
        ((">9", "9"), "Size: 9", "9"),
        (("*", "**"), "Stars:", None),
    ],
)
def test_a_choice_is_one_that_is_given_and_not_one_that_is_mentioned(choices, reply, choice):
    assert choice_in(reply, choices) == choice


@pytest.mark.parametrize(
    "piece",
    [
        *(r"\boxed{", r"\text{", "the answer is ", '"answer": "', '"a":"\\"', "#### "),
        *("\n```py", ". Wait, ", "*", " ", "\n", "1,"),
    ],
)
def test_a_long_run_of_marks_is_read(piece):
    """In quadratic time, this would pass the suite's timeout."""
    text = "Answer: x" + piece * (200_000 // len(piece)) + "y"
    assert comparable(final_answer(text)) != "refund"
    assert choice_in(text, LABELS) is None
