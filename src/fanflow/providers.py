"""The model providers that an Agent can name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Provider:
    name: str
    requirement: str
    default_model: str
    address_variable: str
    needs_key: bool = True

    @property
    def key_variable(self) -> str:
        return f"{self.name.upper()}_API_KEY"

    def set_up(self, model: str) -> str:
        """What a user has to do before the first call."""
        if self.needs_key:
            return key_step(self.key_variable)
        return f"start Ollama, and run `ollama pull {model}`"


def key_step(variable: str) -> str:
    return f"copy .env.example to .env, and set {variable} there"


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider("ollama", "langchain-ollama>=1.2,<2", "llama3.2", "OLLAMA_HOST", needs_key=False),
        Provider("openai", "langchain-openai>=1.8,<2", "gpt-5.4-mini", "OPENAI_BASE_URL"),
        Provider(
            "anthropic", "langchain-anthropic>=1.9,<2", "claude-haiku-5-5", "ANTHROPIC_BASE_URL"
        ),
    )
}
DEFAULT_PROVIDER = "ollama"
