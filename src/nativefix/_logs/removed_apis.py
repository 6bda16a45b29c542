"""What torch has removed, and what took its place. The rows are in `error_tables/removed.toml`."""

from __future__ import annotations

import re

from nativefix._logs.tables import table
from nativefix._model.frozen import frozen


@frozen
class RemovedApi:
    name: str
    replacement: str
    last: str
    """The last torch release that had it, like "1.10"."""
    at_run_time: bool = False
    """It is used by a package's Python code, not by its build."""

    @property
    def sentence(self) -> str:
        return f"{self.name} was last in torch {self.last}; its replacement is {self.replacement}"


def removed_api(error: str) -> RemovedApi | None:
    """The API that one line of a compiler's or Python's output complains of."""
    if not re.search(r"(?i)error\b(?!=)", error) or re.search(r"\b(?:warning|note):| FAIL ", error):
        return None
    for row in table("removed")["api"]:
        for name in row["names"]:
            if re.search(rf"\b{re.escape(name)}\b", error) and row.get("beside", "") in error:
                title, at_run_time = row.get("title", name), row.get("at_run_time", False)
                return RemovedApi(title, row["replacement"], row["last"], at_run_time)
    return None
