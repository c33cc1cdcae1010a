"""The one error that both packages raise for input that they cannot use."""

import difflib
import warnings
from collections.abc import Iterable

_MOST_LISTED = 70


class InputError(ValueError):
    """Bad input. The message names the cause; the command line prints it and exits with 2.

    An argument stands in backticks, as in `min_user` or `split='random:0.2'`. The command line
    shows its flag there.
    """


def warn(message: str) -> None:
    """About input that was used, but perhaps not as its owner meant."""
    warnings.warn(message, stacklevel=2)


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """An error for a name outside `valid`, with the nearest valid name and the choices."""
    choices = list(valid)
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(choices[:_MOST_LISTED]) or "none"
    if len(choices) > _MOST_LISTED:
        listed += f" and {len(choices) - _MOST_LISTED} more"
    return InputError(f"Unknown {kind} {name!r}.{hint} Valid: {listed}.")
