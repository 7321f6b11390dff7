"""Describes the public interface of whichever rbi is installed, as plain values."""

import dataclasses
import inspect

import typer

import rbi
from rbi.cli.main import app


def commands():
    """Each command's arguments, in order, and its flags with their defaults."""
    described = {}
    for name, command in typer.main.get_command(app).commands.items():
        options = [one for one in command.params if one.param_type_name == "option"]
        described[name] = {
            "arguments": [one.name for one in command.params if one not in options],
            "flags": {flag: str(one.default) for one in options for flag in one.opts},
        }
    return described


def parameters(function):
    """Each parameter as [name, kind, default], where a required one has no default."""
    return [
        [one.name, one.kind.name, *([] if one.default is one.empty else [repr(one.default)])]
        for one in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """The public members of a class. Methods, and `__init__`, come with their parameters."""
    fields = [one.name for one in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    names = [name for name in dir(cls) if not name.startswith("_") or name == "__init__"]
    found = {name: getattr(cls, name) for name in names if not issubclass(cls, Exception)}
    return dict.fromkeys(fields) | {
        name: parameters(one) if inspect.isfunction(one) else None for name, one in found.items()
    }


def public_names(policy):
    """The members of each class that `rbi` exports, and of a loaded `policy`; and each function."""
    exported = {name: getattr(rbi, name) for name in rbi.__all__}
    described = {
        name: members(one) if inspect.isclass(one) else {"__call__": parameters(one)}
        for name, one in exported.items()
    }
    loaded = members(type(policy))
    del loaded["__init__"]
    return described | {"load_policy()": loaded}
