"""Add a researcher's own MIL head to the table of methods, for as long as this process runs."""

from collections.abc import Iterable
from typing import Any

from histograde.models.own_head import register_head
from histograde.training.methods.table import METHODS, Method


def method_name(method: Any) -> str:
    """Return the name of a method that is given as a name or as a head's class."""
    if isinstance(method, str):
        return method
    name = register_head(method)
    METHODS[name] = Method(name, "heads:fit_mil_head", options=("bluest", "loss"))
    return name


def method_names(methods: Any) -> list[str]:
    is_list = isinstance(methods, Iterable) and not callable(methods)
    return [method_name(method) for method in (methods if is_list else [methods])]
