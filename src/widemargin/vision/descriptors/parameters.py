"""The parameters that several descriptors share."""

from typing import Annotated

from widemargin.protocol.parameters import Bounds

Longest = Annotated[int | None, Bounds(at_least=1), "A longer side is first shrunk to this."]
Root = Annotated[bool, "Take square roots, which suit a linear or Gaussian kernel."]
