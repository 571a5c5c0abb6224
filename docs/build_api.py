"""Write docs/api.md from the docstrings: `python docs/build_api.py`."""

import ast
import dataclasses
import enum
import inspect
import itertools
import re
import textwrap
from pathlib import Path

import jlogreg as jl
import jlogreg.sklearn
from jlogreg.boundary.keywords import Model

PAGE = Path(__file__).with_name("api.md")
KEYWORDS = {field.name: field.default for field in dataclasses.fields(Model)}


def markdown(docstring):
    """Lists of `name: meaning` become bullets, and doctests become code blocks."""
    paragraphs = []
    for paragraph in inspect.cleandoc(docstring or "").split("\n\n"):
        first, _, rest = paragraph.partition("\n")
        if first.startswith(">>>"):
            paragraph = f"```pycon\n{paragraph}\n```"
        elif first in ("Attributes:", "Model keywords:"):
            paragraph = re.sub(r"^([\w, ]+): ", r"- `\1`: ", inspect.cleandoc(f"\n{rest}"), flags=re.MULTILINE)
        elif first in ("Args:", "Raises:"):
            items = re.sub(r"^([\w, ]+): ", r"- `\1`: ", inspect.cleandoc(f"\n{rest}"), flags=re.MULTILINE)
            paragraph = items if first == "Args:" else f"*Raises*\n\n{items}"
        elif first in ("Returns:", "References:"):
            paragraph = f"*{first}* {textwrap.dedent(rest)}"
        elif first.startswith("    "):
            paragraph = f"```text\n{paragraph}\n```"
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def signature(function):
    """Without annotations or the addresses of objects, which differ from run to run."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    takes_model = hasattr(function, "__signature__")
    parts = []
    for parameter in parameters:
        if takes_model and parameter.name in KEYWORDS:
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        default = parameter.default
        shown = getattr(default, "name", None) or getattr(default, "__name__", None) or repr(default)
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        parts.append(stars + parameter.name + ("" if default is parameter.empty else f"={shown}"))
    return f"({', '.join(parts + ['**model'] * takes_model)})"


def own_text(item):
    return markdown((item.__doc__ or "").removesuffix(Model.__doc__))


def describe_class(name, kind):
    if issubclass(kind, enum.Enum):
        return [f"### `{name}`", own_text(kind), "\n".join(f"- `{one.name}`: {one.message}" for one in kind)]
    built_by_users = kind.__module__.startswith("jlogreg.sklearn") and not issubclass(kind, Warning)
    blocks = [f"### `{name}{signature(kind) if built_by_users else ''}`", own_text(kind)]
    bases = [base for base in kind.__mro__ if base.__module__.startswith("jlogreg")]
    for member in dict.fromkeys(member for base in bases for member in vars(base) if not member.startswith("_")):
        value = getattr(kind, member, None)
        function = value.fget if isinstance(value, property) else value
        if inspect.isfunction(function) and function.__module__.startswith("jlogreg"):
            call = "" if isinstance(value, property) else signature(function)
            blocks.append(f"**`.{member}{call}`** {own_text(function)}".rstrip())
    return blocks


def constants(module):
    """A string that follows an assignment documents it."""
    return {
        assignment.targets[0].id: text.value.value
        for assignment, text in itertools.pairwise(ast.parse(inspect.getsource(module)).body)
        if isinstance(assignment, ast.Assign) and isinstance(text, ast.Expr) and isinstance(text.value, ast.Constant)
    }


def describe(prefix, module, wanted=lambda item: True):
    blocks, documented = [], constants(module)
    for name in sorted(module.__all__, key=str.lower):
        item = getattr(module, name)
        if inspect.ismodule(item) or not wanted(item):
            continue
        if inspect.isclass(item):
            blocks += describe_class(f"{prefix}.{name}", item)
        elif inspect.isfunction(item):
            blocks += [f"### `{prefix}.{name}{signature(item)}`", own_text(item)]
        else:
            blocks += [f"### `{prefix}.{name}`", markdown(documented[name])]
    return blocks


def build():
    blocks = [
        "# API reference",
        "`python docs/build_api.py` writes this page from the docstrings. `jl` is `jlogreg`.",
        "## Verbs",
        *describe("jl", jl, inspect.isfunction),
        "## Model keywords",
        "These are the `**model` of every verb.",
        markdown(Model.__doc__),
        "## Results, warnings and errors",
        *describe("jl", jl, inspect.isclass),
    ]
    for module in filter(inspect.ismodule, [*(getattr(jl, name) for name in jl.__all__), jlogreg.sklearn]):
        prefix = module.__name__.replace("jlogreg", "jl")
        blocks += [f"## `{prefix}`", markdown(module.__doc__), *describe(prefix, module)]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build(), encoding="utf-8")
