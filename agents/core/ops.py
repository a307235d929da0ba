"""The `@op` decorator, which exposes a method to people, actors and models."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, get_type_hints, overload

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, create_model
from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from agents.core.payloads import validate_payload


class _UntitledSchema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@dataclass(frozen=True)
class Op:
    """An actor's callable method, with the options given to `@op`."""

    name: str
    function: Callable[..., Any]
    description: str = ""
    read_only: bool = False
    approval: bool | str | Callable[..., Any] = False
    permission: str | None = None
    timeout: float | None = None
    tool: bool = True
    prefers_camel_case: bool = False  # for its arguments' names in the schema; either spelling is accepted

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the op's arguments."""
        schema = self._arguments_model.model_json_schema(schema_generator=_UntitledSchema)
        del schema["title"]
        return schema

    def validate(self, payload: Mapping[str, Any]) -> dict[str, Any]:
        """Convert `payload` to the function's keyword arguments. Raises Invalid if it does not match the schema."""
        return {name.removeprefix("arg_"): value for name, value in validate_payload(self._arguments_model, payload)}

    @cached_property
    def _arguments_model(self) -> type[BaseModel]:
        type_hints = get_type_hints(self.function, include_extras=True, format=Format.FORWARDREF)
        fields: dict[str, Any] = {}
        for parameter in list(get_signature(self.function).parameters.values())[2:]:  # after self and ctx
            spellings = [parameter.name, to_camel(parameter.name)]
            if self.prefers_camel_case:
                spellings.reverse()
            default = ... if parameter.default is parameter.empty else parameter.default
            field_info = default if isinstance(default, FieldInfo) else Field(default)
            alias_info = Field(validation_alias=AliasChoices(*spellings))
            # The prefix stops a parameter named `json` or `schema` from shadowing a BaseModel attribute.
            fields[f"arg_{parameter.name}"] = (Annotated[type_hints.get(parameter.name, Any), alias_info], field_info)
        return create_model("Arguments", __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`, whose annotations may use names imported only for type checking."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def collect_ops(actor: type) -> dict[str, Op]:
    """Return the ops of the class `actor` by name.

    Each op calls the class's final method, including any decorators above `@op`. An override inherits the options.
    """
    ops = {}
    for attribute in dir(actor):
        defining_classes = [base for base in actor.__mro__ if attribute in vars(base)]
        definitions = [vars(base)[attribute] for base in defining_classes]
        declared_op = next((method.matrix_op for method in definitions if hasattr(method, "matrix_op")), None)
        if declared_op and callable(definitions[0]):
            is_built_in = getattr(defining_classes[0], "is_built_in", False)
            ops[declared_op.name] = replace(declared_op, function=definitions[0], prefers_camel_case=is_built_in)
    return ops


@overload
def op[Method: Callable[..., Any]](function: Method, /) -> Method: ...
@overload
def op[Method: Callable[..., Any]](
    *,
    name: str = ...,
    read_only: bool = ...,
    approval: bool | str | Callable[..., Any] = ...,
    permission: str | None = ...,
    timeout: float | None = ...,
    tool: bool = ...,
) -> Callable[[Method], Method]: ...
def op(function: Any = None, /, *, name: str = "", **options: Any) -> Any:
    """Declare `method(self, ctx, ...)` as an op. Its schema comes from its annotations and docstring."""

    def declare_op(method: Any) -> Any:
        method.matrix_op = Op(name or method.__name__, method, inspect.getdoc(method) or "", **options)
        return method

    return declare_op(function) if function else declare_op
