"""Has Inspect score the flow at the base URL in the first argument, and prints each result."""

import json
import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, system_message

samples = [Sample(input=text, target="refund", id=text) for text in ("hello", "fail")]
task = Task(samples, solver=[system_message("Be brief."), generate()], scorer=includes())
model = get_model("openai-api/flow/any", base_url=sys.argv[1], api_key="-")
(log,) = eval(task, model, epochs=2, fail_on_error=False, display="none", max_tokens=5)
results = [
    [each.id, each.error.message if each.error else each.scores["includes"].value]
    for each in log.samples
]
print(json.dumps(sorted(results)))
