"""The registered methods, and the option that chooses among them."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from nasa.core.options import DataOptions, FitOptions
from nasa.methods.auto import Auto
from nasa.methods.base import Calibrate, Method
from nasa.methods.head_tuning import Joint, Paper
from nasa.methods.readout import ReadoutMethod
from nasa.tasks import TASKS

METHODS: dict[str, Method] = {
    method.name: method for method in (Auto(), ReadoutMethod(), Joint(), Paper(), Calibrate())
}


class _MethodOption(DataOptions):
    method: str = Field(
        Auto.name,
        description=" ".join(f"{method.name} {method.summary}." for method in METHODS.values()),
        json_schema_extra=lambda schema: schema.update(enum=list(METHODS)),
    )

    @field_validator("method")
    @classmethod
    def _check_registered(cls, name: str) -> str:
        if name not in METHODS:
            raise ValueError(f"there is no method {name[:40]!r}; the methods are {', '.join(METHODS)}")
        return name


class AlignOptions(FitOptions, _MethodOption):  # in this order, `method` comes before the other flags in the help
    recipe_only: bool = False
    """With like, follow the old delta's recipe, and leave out the comparison with it."""

    @model_validator(mode="after")
    def _check_with_method(self) -> Self:
        TASKS[self.type].pool.check(self)
        if self.time_limit and self.method != Auto.name:
            raise ValueError(f"only the method {Auto.name} takes a time_limit")
        if METHODS[self.method].reads == "rows" and TASKS[self.type].form != "predicate":
            others = ", ".join(name for name, method in METHODS.items() if method.reads != "rows")
            raise ValueError(f"the method {self.method} cannot fit a {self.type}. Set method to one of {others}")
        METHODS[self.method].check(self)
        return self
