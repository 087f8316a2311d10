"""Prints docs/combinations.md, from the table of rules."""

from tff_fedavg.config.rules import RULES, Feature

_INTRODUCTION = """# What combines with what

Settings combine freely, except as listed here. Every command checks these rules before it reads
data or asks a device. A rule about your model or your data is checked as soon as that is loaded.
`python -m scripts.combinations` writes this page from [the table](../tff_fedavg/config/rules.py).
"""


def _cell(text: str) -> str:
    return " ".join(
        f"`{word.rstrip('.,;')}`{word[len(word.rstrip('.,;')) :]}" if word[:2] == "--" else word
        for word in text.split()
    )


def _listed(features: list[Feature]) -> str:
    return _cell(", ".join(feature.name for feature in features))


def page() -> str:
    text = _INTRODUCTION
    for title, verb, needs in (
        ("Refused together", "With any of", False),
        ("Needed", "Needs one of", True),
    ):
        text += f"\n## {title}\n\n| Any of | {verb} | Why, or what to do |\n|---|---|---|\n"
        for rule in (rule for rule in RULES if rule.needs == needs):
            text += f"| {_listed(rule.these)} | {_listed(rule.those)} | {_cell(rule.reason)} |\n"
    return text


if __name__ == "__main__":
    print(page(), end="")
