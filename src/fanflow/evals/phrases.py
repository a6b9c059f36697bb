"""Numbers and names as the sentences of `flow eval` give them."""

from collections.abc import Sequence


def percent(share: float) -> str:
    """Format a share from 0 to 1 as a percentage."""
    return f"{share:.1%}"


def points(share: float) -> str:
    """Format a difference of two shares in percentage points."""
    shown = f"{share * 100:.1f}".removesuffix(".0")
    return f"{shown} point{'s' * (shown != '1')}"


def join_names(names: Sequence[str]) -> str:
    """Join names as in "a, b and c"."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else "".join(names)


def share_of(ratio: float) -> str:
    """Format a ratio for a phrase such as "at 20% of the cost"."""
    return f"{ratio:.{0 if ratio >= 0.01 else 1}%} of" if ratio < 1.5 else f"{ratio:.1f} times"
