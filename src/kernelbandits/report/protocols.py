"""What the report needs from a policy beyond the interface of `Policy`."""

from typing import Any, Protocol, runtime_checkable

from kernelbandits._internal.typing import Matrix
from kernelbandits.policies.curves import Curve


@runtime_checkable
class SupportsEffects(Protocol):
    """A policy that retains a sample of its contexts and computes partial dependence."""

    def sample(self, row_count: int, /) -> Matrix:
        """Up to `row_count` encoded contexts, distributed like the training rows."""

    def curve(self, column: Any, values: Any, /) -> Curve:
        """Each arm's expected reward at the encoded `values` of `column`, with a band."""
