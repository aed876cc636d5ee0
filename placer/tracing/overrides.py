"""The flags that correct what placer would infer from a trace."""

from typing import Annotated

from pydantic import AfterValidator, Field

from placer.workload.parallelism import full_order
from placer.workload.settings import Degrees

AXES = ("tp", "pp", "cp", "ep", "etp")


class TraceOptions(Degrees):
    steps: Annotated[float, Field(ge=0.001, le=1e9)] | None = None
    element_bytes: Annotated[int, Field(gt=0, le=16)] | None = None
    order: Annotated[str, AfterValidator(full_order)] | None = None

    @property
    def sizes(self) -> dict[str, int]:
        """The degrees given that do not change with the number of GPUs."""
        return {axis: size for axis in AXES if (size := getattr(self, axis))}

    @property
    def names_groups(self) -> bool:
        return bool(self.sizes or self.dp or self.order)
