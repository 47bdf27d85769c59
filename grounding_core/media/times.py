"""Times as people write them."""

import math
import re
import reprlib
from contextlib import suppress
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator

from grounding_core.errors import InputError

_CLOCK = re.compile(r"(?:(\d{1,6}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]?\d(?:[.,]\d+)?)")


def parse_time(value: object) -> float:
    """Seconds from a number, a number as text, "1:23" or "00:01:23.5"."""
    if isinstance(value, str) and (clock := _CLOCK.fullmatch(value.strip())):
        hours, minutes, seconds = clock.groups("0")
        # Summed as decimals, so that "1:08.04" is the same float as 68.04.
        return float(3600 * int(hours) + 60 * int(minutes) + Decimal(seconds.replace(",", ".")))
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            if math.isfinite(number := float(value)):
                return number
    raise InputError(f"{reprlib.repr(value)} is not a time; write seconds (83.5), 1:23.5 or 00:01:23.5")


Time = Annotated[float, BeforeValidator(parse_time)]
