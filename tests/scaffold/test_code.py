import ast
import tomllib

import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fanflow.scaffold import code


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text())
@example("\"'\\{x}\x00\x7f\x85\u2028\U000e0001👩‍💻\r\n")
def test_any_text_stays_text_in_python_toml_and_yaml(text):
    assert ast.literal_eval(code.python(text)) == text
    assert tomllib.loads(f"key = {code.double_quoted(text)}") == {"key": text}
    assert yaml.safe_load(f"key: {code.double_quoted(text)}") == {"key": text}
