"""Fills in this folder's templates. Every value is escaped, since names come from users."""

import functools
from typing import Any

import jinja2
from markupsafe import Markup

from tff_fedavg.config.goals import format_value

BLANK = "\N{EN DASH}"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["score"] = lambda one, name: (
        BLANK if one is None else format_value(name, one)
    )
    environment.filters["count"] = lambda one: BLANK if one is None else f"{one:,.0f}"
    return environment


def render(template: str, /, **values: Any) -> Markup:
    return Markup(_environment().get_template(template).render(**values))
