"""The methods by name, apart from their code so that a name is checked without importing torch."""

from histograde.execution.errors import HistogradeError

AUTO_METHODS = ("linear", "topk", "ordinal")
ALL_METHODS = ("auto", *AUTO_METHODS)


def check_method(name: str) -> str:
    if (method := name.strip().lower()) not in ALL_METHODS:
        raise HistogradeError(f"There is no method named {name!r}. Give one of: {', '.join(ALL_METHODS)}.")
    return method
