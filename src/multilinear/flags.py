"""How the library's parameters are written as a command's options."""

import re
import shlex
from collections.abc import Collection

#: The parameters whose options have other names.
_OPTIONS = {"y": "labels", "out": "output", "conditions": "pattern", "TMPDIR": "temp_dir"}
_PARAMETER = re.compile(r"`(\w+)(?:=([^`]*))?`")


def as_words(name: str, value: object = True) -> list[str]:
    flag = "--" + name.removeprefix("n_").replace("_", "-")
    if isinstance(value, list):
        return [word for item in value for word in (flag, str(item))]
    text = "x".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return [flag] if value is True else [flag, text]


def with_options(message: str, options: Collection[str]) -> str:
    """`message`, with each parameter in backticks as the option that sets it, if there is one."""
    from ast import literal_eval

    def rewritten(found: re.Match[str]) -> str:
        name = _OPTIONS.get(found[1], found[1])
        if name not in options:
            return found[0]
        try:
            value = literal_eval(found[2] or "True")
        except (SyntaxError, ValueError):
            value = found[2]
        return shlex.join(as_words(name, value))

    return _PARAMETER.sub(rewritten, message)
