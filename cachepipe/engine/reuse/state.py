"""What functions capture, where another function may have changed it since they were keyed."""

from cachepipe.keys import Function
from cachepipe.keys.libraries import home_of
from cachepipe.keys.replaced_values import captured_by

# Their clients change with each request, as connections and cookies come and go.
_CLIENTS = frozenset(
    {"requests", "urllib3", "httpx", "httpx2", "aiohttp", "botocore", "grpc"}
    | {"openai", "anthropic", "cohere", "mistralai", "ollama", "groq", "together"}
)


def _clients_of(function: Function) -> set[str]:
    pairs = captured_by(function.fn, function.ignore)
    return {name for name, value in pairs if home_of(type(value)).partition(".")[0] in _CLIENTS}


def _state_under_key(function: Function, clients: set[str]) -> dict[str, str]:
    return {name: each for name, each in function.state().items() if name not in clients}


def captured_state(function: Function, has_changes: bool) -> object:
    """Identify what a function captures, if that may have changed with no change to its digest."""
    if function.key is not None:
        return has_changes and _state_under_key(function, _clients_of(function))
    if function.is_ours or not set(function.changed_variables()) - _clients_of(function):
        return None
    return function.state_digest()
