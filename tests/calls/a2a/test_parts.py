import json
from datetime import date

import pytest

from fanflow.calls.a2a.parts import parts_of, result_of_message


@pytest.mark.parametrize("data", [{}, [], 0, False, "", 2**53, -0.5, {"a": [None, {"한": 1}]}])
def test_a_result_comes_back_from_its_parts_unchanged(data):
    files = [{"filename": "a.txt", "base64": "aGk="}, {"media_type": "image/png", "url": "urn:a"}]
    result = {"output_text": " two\nlines ", "output_data": data, "files": files}
    assert json.dumps(result_of_message(parts_of(result))) == json.dumps(result)


def test_what_json_cannot_hold_goes_in_its_usual_form():
    data = {"day": date(2030, 1, 2), "set": {1}, "nan": float("nan"), 3: (1, 2)}
    assert result_of_message(parts_of({"output_data": data})) == {
        "output_text": "",
        "output_data": {"day": "2030-01-02", "set": [1], "nan": None, "3": [1, 2]},
    }
