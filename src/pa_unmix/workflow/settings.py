"""The base of a recipe and of each of its sections."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from pa_unmix.errors import InputError

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass as _ModelClass
else:
    _ModelClass = type(BaseModel)

Positive = Annotated[float, Field(gt=0)]


class _SaysWhatIsWrong(_ModelClass):
    # On the metaclass, so that only the outermost call reports, with the whole path to the key.
    def __call__(cls, /, **values: Any) -> Any:
        try:
            return super().__call__(**values)
        except ValidationError as error:
            raise InputError(_explain(error)) from None


class Settings(BaseModel, metaclass=_SaysWhatIsWrong):
    """Immutable and checked. An unknown key or a bad value raises `InputError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _keys_in_any_case(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        lowered = {str(key).lower(): value for key, value in given.items()}
        # A key that is there in two spellings stays as typed, and so is refused as unknown.
        return lowered if len(lowered) == len(given) else given

    @field_validator("*", mode="before")
    @classmethod
    def _choices_in_any_case(cls, value: Any, field: ValidationInfo) -> Any:
        if not isinstance(value, str):
            return value
        kind = cls.model_fields[str(field.field_name)].annotation
        is_choice = Literal in map(get_origin, (kind, *get_args(kind)))
        return value.strip().lower() if is_choice else value

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some keys changed."""
        return type(self)(**{**dict(self), **changes})


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    # A union's branches appear in the path under their type's name.
    keys = [str(part) for part in first["loc"] if str(part).isidentifier()]
    key = ".".join(part for part in keys if part not in ("float", "int", "str", "bool"))
    if first["type"] == "extra_forbidden":
        return f"Unknown key {key!r}. Check its spelling and its section."
    if first["type"] == "value_error":
        message = str(first["ctx"]["error"])
        return f"{key}: {message}" if key else message
    return f"{key}: {first['msg']}, not {first['input']!r:.60}."
