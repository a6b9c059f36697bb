"""The model providers that an Agent can name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Provider:
    """A model provider: the package that it needs, and its defaults and variables."""

    name: str
    requirement: str
    default_model: str
    default_address: str
    address_variables: tuple[str, ...]
    """The variables that replace the default address. The first that is set wins."""
    needs_key: bool = True

    @property
    def key_variable(self) -> str:
        """The variable that holds the provider's usual key."""
        return f"{self.name.upper()}_API_KEY"

    def set_up(self, model: str) -> str:
        """Return what a user has to do before the first call."""
        if self.needs_key:
            return key_instruction(self.key_variable)
        return f"start Ollama, and run `ollama pull {model}`"


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider(
            "ollama",
            requirement="langchain-ollama>=1.2,<2",
            default_model="llama3.2",
            default_address="http://127.0.0.1:11434",
            address_variables=("OLLAMA_HOST",),
            needs_key=False,
        ),
        Provider(
            "openai",
            requirement="langchain-openai>=1.8,<2",
            default_model="gpt-5.4-mini",
            default_address="https://api.openai.com/v1",
            address_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        ),
        Provider(
            "anthropic",
            requirement="langchain-anthropic>=1.9,<2",
            default_model="claude-haiku-5-5",
            default_address="https://api.anthropic.com",
            address_variables=("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"),
        ),
    )
}
DEFAULT_PROVIDER = "ollama"


def key_instruction(variable: str) -> str:
    """Return the instruction for setting a key in a new project."""
    return f"copy .env.example to .env, and set {variable} there"
