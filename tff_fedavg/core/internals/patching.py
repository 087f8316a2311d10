"""Temporary changes to other libraries' objects, for the length of one trace."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

Changes = Iterator[tuple[Any, dict[str, Any]]]
"""Objects, with attributes to `override`. Each change is in place before the next is asked for."""
_ABSENT = object()
_INSTALLING = threading.Lock()
_SWITCHES: dict[tuple[int, str], contextvars.ContextVar] = {}


@contextlib.contextmanager
def override(target: Any, **attributes: Any) -> Iterator[None]:
    """Sets attributes on one object, past Keras's attribute tracking, and restores them."""
    before = {name: vars(target).get(name, _ABSENT) for name in attributes}
    vars(target).update(attributes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is _ABSENT:
                vars(target).pop(name, None)
            else:
                vars(target)[name] = value


def _install_switch(target: Any, name: str) -> contextvars.ContextVar:
    """Wraps a function or a property for good. Unless the switch is set, it acts as before."""
    found = target[name] if isinstance(target, dict) else getattr(target, name)
    original: Any = found.fget if isinstance(found, property) else found
    switch: contextvars.ContextVar = contextvars.ContextVar(name, default=None)

    @functools.wraps(original)
    def switched(*arguments: Any, **keywords: Any) -> Any:
        if replacement := switch.get():
            return replacement(original, *arguments, **keywords)
        return original(*arguments, **keywords)

    if isinstance(target, dict):
        target[name] = switched
    else:
        setattr(target, name, property(switched) if isinstance(found, property) else switched)
    return switch


@contextlib.contextmanager
def in_this_thread(target: Any, **replacements: Callable[..., Any]) -> Iterator[None]:
    """Replaces functions of a module, class or dict that other threads may be using too.

    A replacement gets the original function before its own arguments.
    """
    with contextlib.ExitStack() as stack:
        for name, replacement in replacements.items():
            with _INSTALLING:
                if (key := (id(target), name)) not in _SWITCHES:
                    _SWITCHES[key] = _install_switch(target, name)
            stack.callback(_SWITCHES[key].reset, _SWITCHES[key].set(replacement))
        yield
