"""The flow as a model in OpenAI's Chat Completions API."""
