"""Which HTTP statuses are worth another try, and after how long, whichever library got them."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from cachepipe.sources.net.transport import Busy, Interrupted, RateLimited

# Cloudflare answers 520 to 524 while it cannot get a reply from the server behind it.
PASSING = (408, 425, 500, 502, 504, 520, 521, 522, 523, 524)


def passing(status: int, headers: Mapping[str, str], reason: str) -> Interrupted | None:
    """Return the error for a status that another try may not get."""
    headers = {name.lower(): value for name, value in headers.items()}
    wait = _advised_wait(headers)
    # GitHub answers 403 for a spent quota, and for its secondary limit, which has a Retry-After.
    is_limit = headers.get("x-ratelimit-remaining") == "0" or "retry-after" in headers
    if status == 429 or (status == 403 and is_limit):
        return RateLimited(reason, wait)
    if status == 503:
        return Busy(reason, wait)
    return Interrupted(reason, wait) if status in PASSING else None


def _advised_wait(headers: Mapping[str, str]) -> float | None:
    """Return the longest wait that any of the headers asks for."""
    waits: list[float] = []
    if re.fullmatch("[0-9]{1,12}", after := headers.get("retry-after", "").strip()):
        waits.append(int(after))
    elif date := parsedate_tz(after):
        with suppress(OverflowError, ValueError):
            waits.append(mktime_tz(date) - time.time())
    # Each quota is `"name";r=<requests left>;t=<seconds until it resets, rounded>`.
    for quota in headers.get("ratelimit", "").split(","):
        fields = dict(re.findall(r";\s*([rt])\s*=\s*([0-9]{1,12})\b", quota))
        if "t" in fields and int(fields.get("r", 0)) == 0:
            waits.append(int(fields["t"]) + 1)
    for prefix in ("ratelimit-", "x-ratelimit-"):
        reset = headers.get(f"{prefix}reset", "")
        if headers.get(f"{prefix}remaining") == "0" and re.fullmatch("[0-9]{1,10}", reset):
            is_unix_time = int(reset) > 10**9
            waits.append(int(reset) + 1 - (time.time() if is_unix_time else 0))
    return max(0, 0, *waits) or None
