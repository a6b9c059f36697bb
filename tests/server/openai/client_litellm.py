"""Calls the flow at the base URL in the first argument with LiteLLM, and prints what it got."""

import json
import sys

import litellm

litellm.suppress_debug_info = True


def ask(text, **options):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
    return litellm.completion("openai/any", messages, api_base=sys.argv[1], api_key="-", **options)


def error_of(text, **options):
    try:
        list(ask(text, **options))
    except Exception as error:
        return str(error)


whole = ask("hello", temperature=0)
report = {
    "answer": whole.choices[0].message.content,
    "usage": [whole.usage.total_tokens, whole.usage.cost],
    "streamed": "".join(each.choices[0].delta.content or "" for each in ask("shout", stream=True)),
    "errors": [error_of("fail"), error_of("fail", stream=True)],
}
print(json.dumps(report))
