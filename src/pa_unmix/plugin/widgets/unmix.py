"""The Unmix step: the method, and the kind of sO2."""

import math
from collections.abc import Sequence
from typing import Any

from magicgui.widgets import CheckBox, Widget

from pa_unmix.errors import InputError
from pa_unmix.plots.colours import component_colours
from pa_unmix.plugin.results import METHODS, ica_report
from pa_unmix.plugin.session import Session
from pa_unmix.plugin.widgets.components import Component, ComponentList
from pa_unmix.plugin.widgets.controls import (
    Entry,
    Fold,
    button,
    choice,
    column,
    counter,
    form,
    note,
    row,
    seed_counter,
)
from pa_unmix.plugin.widgets.step import Step
from pa_unmix.plugin.widgets.toolbar import unmix_button
from pa_unmix.spectra.conditioning import best_bands, condition_number
from pa_unmix.spectra.model import names_of
from pa_unmix.stack import MAX_BANDS, MAX_COMPONENTS, list_bands
from pa_unmix.workflow.plan import given_spectra

_EXPLAINED = {
    "nnls": "Amounts cannot be negative. The right choice for most scans.",
    "fcls": "Amounts are shares from 0 to 1, as in Dolet et al.",
    "invert": "Plain least squares, as in most other tools. Amounts can be negative.",
    "ica": "Finds absorbers that lie in unrelated places; the spectra only name them. It gives no "
    "sO2, because Hb and HbO2 lie in the same vessels.",
}
_SO2 = {False: "linear", True: "linear and decoloured"}
_HARD_TO_TELL_APART = 100


class UnmixStep(Step):
    title = "Unmix"
    purpose = "The method, the kind of sO2, and how well the spectra can be told apart"

    @staticmethod
    def summary(session: Session) -> str:
        words = [METHODS[session.recipe.unmix.method]]
        words += ["decoloured sO2"] * session.recipe.so2.decolour
        if (condition := _condition(session)) is not None:
            words.append(f"condition {condition:.3g}")
        return ", ".join(words)

    def build(self) -> Sequence[Widget]:
        self.method = choice("Method", "How each pixel is split into the spectra", METHODS)
        self.so2 = choice("sO2", "Decoloured sO2 allows for light changing colour with depth", _SO2)
        self.explanation, self.condition, self.fit = note(), note(), note()
        self.shadow = CheckBox(text="Allow dilution", tooltip="Shares may sum to less than 1")
        self.scale = Entry(
            "Scale (x)", "A factor on all spectra, above which FCLS saturates", "automatic"
        )
        self.components = counter("Components", "How many ICA finds", 1, MAX_COMPONENTS)
        self.seed = seed_counter()
        self.names = ComponentList(self, {"rename": self.rename, "recolour": self._recolour})
        self.band_count = counter("", "How many bands to keep", 1, MAX_BANDS)
        self.band_count.value = 2
        self.best = button(
            "Use the best bands", "Keep the bands at which unmixing adds least noise"
        )
        self.bind(self.method, "unmix.method")
        self.bind(self.so2, "so2.decolour")
        self.on(self.components, lambda: self._refit(count=self.components.value))
        self.on(self.seed, lambda: self._refit(seed=self.seed.value))
        self.on(self.best, self._use_best_bands)
        self.fcls = column(
            self.bind(self.shadow, "unmix.shadow"), form(self.bind(self.scale, "unmix.scale"))
        )
        self.main = unmix_button(self)
        self.ica = column(form(self.components, self.seed), self.fit, self.names)
        return [
            form(self.method, self.so2),
            self.explanation,
            self.fcls,
            self.ica,
            self.condition,
            Fold(row(self.band_count, self.best), title="Fewer bands"),
            *([] if self.docked else [self.main]),
        ]

    def refresh(self) -> None:
        scan, settings = self.session.scan, self.session.recipe.unmix
        self.explanation.value = _EXPLAINED[settings.method]
        self.fcls.visible, self.ica.visible = settings.method == "fcls", settings.method == "ica"
        self.components.value, self.seed.value = settings.ica.count, settings.ica.seed
        condition = _condition(self.session)
        self.condition.visible = condition is not None
        if condition is not None:
            self.condition.value = _verdict(condition)
        found = scan.result.maps["abundance"] if scan and scan.result else None
        if found is None or found.attrs.get("method") != "ica":
            self.fit.value = ""
            self.names.display([])
            return
        self.fit.value = ica_report(found) + "."
        colours = component_colours(found, self.session.recipe.spectra.colours)
        angles = found["angle"].values if "angle" in found.coords else [math.nan] * len(colours)
        self.names.display(
            [
                Component(
                    name,
                    colour,
                    remark=f"{angle:.1f}\N{DEGREE SIGN} from its reference" if angle >= 0 else "",
                )
                for (name, colour), angle in zip(colours.items(), angles, strict=True)
            ]
        )

    def rename(self, old: str, new: str) -> None:
        """Give one of ICA's components the user's name."""
        settings, result = self.session.recipe.unmix.ica, self.session.require().result
        if not new or (result and new in names_of(result.maps["spectra"])):
            raise InputError(f"Each component needs a name of its own, and {new!r} is not one.")
        given = {ours: theirs for theirs, ours in settings.names.items()}.get(old, old)
        self.session.edit("unmix", ica=settings.replace(names=settings.names | {given: new}))

    def _recolour(self, name: str, colour: str) -> None:
        self.session.edit("spectra", colours=self.session.recipe.spectra.colours | {name: colour})

    def _refit(self, **changes: Any) -> None:
        settings = self.session.recipe.unmix.ica.replace(frozen=None, names={}, **changes)
        self.session.edit("unmix", ica=settings)

    def _use_best_bands(self) -> None:
        scan = self.session.require()
        spectra = given_spectra(scan.recipe.spectra, scan.stack.indexes["wavelength"].values)
        bands = best_bands(spectra, self.band_count.value)
        self.session.edit(bands=bands)
        self.session.say(f"Using {list_bands(bands)}. Stack lists those that are left out.")


def _condition(session: Session) -> float | None:
    """Of the chosen spectra at the chosen bands, where both are known and it matters."""
    scan, recipe = session.scan, session.recipe
    if not (scan and scan.ready) or recipe.unmix.method == "ica" or recipe.spectra.extract:
        return None
    if scan.result is not None and session.updater.is_current:
        return condition_number(scan.result.plan.spectra)
    try:
        return condition_number(given_spectra(recipe.spectra, scan.bands))
    except InputError:  # Unmix says why
        return None


def _verdict(condition: float) -> str:
    if math.isinf(condition):
        return "These spectra cannot be told apart at these bands."
    hard = " They are hard to tell apart at these bands." * (condition > _HARD_TO_TELL_APART)
    return f"Condition number {condition:.3g}: errors can grow that many times.{hard}"
