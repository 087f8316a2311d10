"""What each of the protocol's reasons means to a person, and what to do about it."""

from typing import NamedTuple

REVOKED, TYPO, LATE = "revoked", "cells", "late"
UNFIT = ("labels", "units", "categories", "column", "policy", "few_rows")
"""For these a site is kept out. A `TYPO` is soon mended, so the round waits for that site."""
MAY_BE_RIGHT = ("units", "categories")
WITHOUT_A_NAME = ("bad_token", "needs_token", "bad_host")
_MEND = "The site should mend its table, and start its client again."
_ADMIT = f"{_MEND} If the table is right, serve again with its id in --admit."
_UPGRADE = "The site should upgrade its client."


class Words(NamedTuple):
    cause: str
    remedy: str = ""


_WORDS = {
    "labels": Words("its labels in {} are not those of the other sites", _MEND),
    "units": Words(
        "its numbers in {} are of another size than the other sites', as in other units", _ADMIT
    ),
    "categories": Words("its categories in {} are not those of the other sites", _ADMIT),
    "column": Words("it lacks {}, or has no value in it", _MEND),
    "policy": Words(
        "its policy does not allow this run", "Its client's message names the rule that stops it."
    ),
    "few_rows": Words(
        "it has too few rows for updates that are not hidden",
        "The site needs more rows, or the run needs --secure_aggregation.",
    ),
    TYPO: Words("it has stopped, since it cannot read {}", _MEND),
    REVOKED: Words("it is revoked", "To let it back in, run `devices --forget` with its id."),
    "client_error": Words(
        "its client has stopped with an error",
        "The site should read its client's message, and start it again.",
    ),
    "diverged": Words(
        "its training diverged",
        "The site should check its data's scale. If many diverge, lower --learning_rate.",
    ),
    "not_finite": Words(
        "its update held NaN or infinity, and was refused", "The site should check its data."
    ),
    "update_too_large": Words(
        "its update was far larger than the others', and was left out",
        "The site should check its data's units and labels. If they are right, serve again with "
        "--noscreen_updates.",
    ),
    "weight_cut": Words(
        "it claims far more examples than the others, so its weight was cut",
        "If the claim is right, serve again with --noscreen_updates.",
    ),
    "bad_example_count": Words(
        "it claims an impossible number of examples", "If it is right, raise --max_examples."
    ),
    "bad_sums": Words("it sent sums that no examples could give", _UPGRADE),
    "wrong_size": Words("its report had the wrong size", _UPGRADE),
    "malformed": Words("its report was malformed", _UPGRADE),
    "upgrade_needed": Words(
        "its client lacks something that this run needs",
        "Its client's message says what. It needs an upgrade, or --key_holder.",
    ),
    "id_in_use": Words(
        "a second device uses this id, and is refused",
        "Give that one another --client_id. If it lost its cache, run `devices --forget`.",
    ),
    "bad_key": Words("it came with another device's key", "It needs a cache of its own."),
    "bad_token": Words(
        "it came without the right enrolment token", "Its owner should check --token_file."
    ),
    "needs_token": Words(
        "it came through a proxy, and the server has no token", "Serve again with --token_file."
    ),
    "bad_host": Words(
        "it came by a host name, and the server has no token", "Serve again with --token_file."
    ),
    LATE: Words("its report came after the round had closed"),
}


def words(reason: str, column: str | None = None) -> Words:
    cause, remedy = _WORDS.get(reason, Words("it was refused: " + reason.replace("_", " ")))
    return Words(cause.format(f"the column {column!r}" if column else "a column"), remedy)
