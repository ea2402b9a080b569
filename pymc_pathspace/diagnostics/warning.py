"""The one warning that the package emits."""

import os
import warnings


class PathSamplingWarning(UserWarning):
    """The draws may not represent the posterior."""


def warn(heading: str, items: list[str]) -> None:
    """Emit one `PathSamplingWarning` with a list under a heading."""
    warnings.warn(
        heading + ":" + "".join(f"\n- {item}" for item in items),
        PathSamplingWarning,
        # Point at the user's line, however deep in the package the call was made.
        skip_file_prefixes=(os.path.dirname(os.path.dirname(__file__)) + os.sep,),
    )
