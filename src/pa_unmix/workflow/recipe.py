"""The recipe: every choice that is common to a cohort, and its TOML file."""

import tomllib
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
import xarray as xr
from pydantic import BeforeValidator, Field, field_validator, model_validator

from pa_unmix.errors import InputError
from pa_unmix.io.atomic import atomic_path
from pa_unmix.spectra.model import as_spectra, check_spectra
from pa_unmix.stack import check_wavelengths, split_words
from pa_unmix.workflow.extraction import Extraction
from pa_unmix.workflow.fluence import FluenceSettings
from pa_unmix.workflow.ica import IcaSettings
from pa_unmix.workflow.regions.response import RegionSettings
from pa_unmix.workflow.settings import Positive, Settings

FORMAT_VERSION = 1
MAX_RECIPE_BYTES = 16 * 2**20


def _listed(typed: Any) -> Any:
    words = split_words(typed)
    return words[0] if isinstance(words, list) and len(words) == 1 else words


Wavelengths = Annotated[tuple[float, ...], BeforeValidator(lambda v: check_wavelengths(v).tolist())]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Listed = BeforeValidator(_listed)


class StackSettings(Settings):
    """How to read a scan: the options of `pa_unmix.read`.

    In a recipe they fill in what a file does not state. In a scan's notes they overrule the file.
    """

    wavelengths: Wavelengths | None = None
    dims: Annotated[tuple[str, ...] | dict[str, str] | None, Listed] = None
    pixel_mm: Annotated[Positive | tuple[Positive, ...] | None, Listed] = None
    dataset: str | None = None


class MaskSettings(Settings):
    """The options of `pa_unmix.foreground`."""

    method: Literal["auto", "sobel", "otsu", "level", "none"] = "auto"
    level: float | None = None

    @model_validator(mode="after")
    def _level_goes_with_its_method(self) -> Self:
        if (self.method == "level") != (self.level is not None):
            raise ValueError('method = "level" and a level go together. Give both, or neither.')
        return self


class FrozenSpectrum(Settings):
    """A spectrum's values, so that every scan of a cohort is unmixed with the same ones.

    ``source`` is the pixel that it came from, as indices along ``t``, ``z``, ``y`` and ``x``.
    """

    name: str
    wavelengths: Wavelengths
    values: tuple[float, ...]
    absorber: str = ""
    unit: Literal["signal", "1/mm", "table"] = "signal"
    origin: str = ""
    source: dict[Literal["t", "z", "y", "x"], float] | None = None

    def spectra(self) -> xr.DataArray:
        made = as_spectra(self.values, self.wavelengths, [self.name], unit=self.unit)
        sources = {f"source_{d}": ("component", [at]) for d, at in (self.source or {}).items()}
        return made.assign_coords({"absorber": ("component", [self.absorber]), **sources})


def freeze_spectra(spectra: xr.DataArray, origin: str = "") -> tuple[FrozenSpectrum, ...]:
    """Spectra as a recipe holds them. ``origin`` is a word on where they came from."""
    spectra = check_spectra(spectra)
    frozen = []
    for row in spectra:
        known = row.dropna("wavelength")
        places = {dim: row.coords.get(f"source_{dim}") for dim in "tzyx"}
        source = {dim: float(at) for dim, at in places.items() if at is not None and at.notnull()}
        frozen.append(
            FrozenSpectrum(
                name=str(row["component"].item()),
                wavelengths=known["wavelength"].values,
                values=known.values.tolist(),
                absorber=str(row["absorber"].item()),
                unit=str(row["unit"].item()),
                origin=origin,
                source=source or None,
            )
        )
    return tuple(frozen)


class SpectraSettings(Settings):
    """Where the spectra come from. They are used in this order.

    With no source at all, the library's HbO2 and Hb are used. ``colours`` is by component name.
    """

    library: Names | None = None
    tables: Names = ()
    frozen: tuple[FrozenSpectrum, ...] = ()
    extract: Extraction | None = None
    colours: dict[str, Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]] = Field(default={})

    @property
    def library_names(self) -> tuple[str, ...]:
        if self.library is not None:
            return self.library
        return () if self.tables or self.frozen or self.extract else ("HbO2", "Hb")


class UnmixSettings(Settings):
    """``shadow`` and ``scale`` are those of `pa_unmix.fcls`."""

    method: Literal["nnls", "fcls", "invert", "ica"] = "nnls"
    shadow: bool = True
    scale: Positive | Literal["auto"] = "auto"
    ica: IcaSettings = Field(default_factory=IcaSettings)


class So2Settings(Settings):
    """``decolour`` adds the sO2 of `pa_unmix.decolour` beside the linear one."""

    decolour: bool = False


class Recipe(Settings):
    """Every choice from a stack to its maps. Sections can be given as dictionaries.

    ``Recipe(bands=[750, 850], unmix={"method": "fcls"})`` changes two keys, and keeps the rest.
    """

    version: int = FORMAT_VERSION
    bands: Wavelengths | None = None
    stack: StackSettings = Field(default_factory=StackSettings)
    mask: MaskSettings = Field(default_factory=MaskSettings)
    fluence: FluenceSettings = Field(default_factory=FluenceSettings)
    spectra: SpectraSettings = Field(default_factory=SpectraSettings)
    unmix: UnmixSettings = Field(default_factory=UnmixSettings)
    so2: So2Settings = Field(default_factory=So2Settings)
    regions: RegionSettings = Field(default_factory=RegionSettings)

    @field_validator("version")
    @classmethod
    def _is_known(cls, version: int) -> int:
        if version != FORMAT_VERSION:
            raise ValueError(
                f"this release reads format {FORMAT_VERSION}, not {version}. Update PA Unmix."
            )
        return version

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read a TOML file. The paths of its tables start from its folder."""
        path = Path(path)
        try:
            if path.stat().st_size > MAX_RECIPE_BYTES:
                raise InputError(
                    f"it is larger than a recipe's limit, {MAX_RECIPE_BYTES >> 20} MB."
                )
            recipe = cls.from_toml(path.read_text("utf-8-sig"))
        except UnicodeDecodeError:
            raise InputError(f"The recipe {path} is not UTF-8 text. Save it as UTF-8.") from None
        except (OSError, InputError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"Cannot use the recipe {path}: {cause}") from None
        tables = [str((path.parent / table).resolve()) for table in recipe.spectra.tables]
        return recipe.replace(spectra=recipe.spectra.replace(tables=tables))

    @classmethod
    def from_toml(cls, text: str) -> Self:
        try:
            return cls(**tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            hint = " Put paths with a backslash in 'single quotes'." if "\\" in text else ""
            raise InputError(f"It is not valid TOML: {error}.{hint}") from None

    def to_toml(self) -> str:
        """Every key is written, so that the file does not depend on a release's defaults."""
        keys: dict[str, Any] = self.model_dump(mode="json", exclude_none=True)
        return tomli_w.dumps({key: value for key, value in keys.items() if value != {}})

    def save(self, path: str | PathLike[str]) -> None:
        """Write a TOML file, with the paths of its tables made absolute."""
        tables = [str(Path(table).resolve()) for table in self.spectra.tables]
        text = self.replace(spectra=self.spectra.replace(tables=tables)).to_toml()
        with atomic_path(path) as temporary:
            temporary.write_text(text, "utf-8")
