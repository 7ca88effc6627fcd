"""The part of the Spectra step that finds spectra in the scan."""

from typing import Any

from magicgui.widgets import CheckBox
from napari.layers import Labels

from pa_unmix.plugin.frame_cache import FrameCache
from pa_unmix.plugin.inputs import Inputs
from pa_unmix.plugin.widgets.controls import (
    Entry,
    Fold,
    button,
    choice,
    column,
    counter,
    form,
    numbers,
    row,
    seed_counter,
)
from pa_unmix.plugin.widgets.step import Step
from pa_unmix.stack import MAX_COMPONENTS
from pa_unmix.workflow.extraction import METHODS, OWN_SETTINGS, Extraction, extract
from pa_unmix.workflow.recipe import freeze_spectra

_CLUSTERS = "clusters"
_DILUTION = {"auto": "automatic", "yes": "allowed", "no": "not allowed"}


class ExtractionPanel:
    def __init__(self, step: Step) -> None:
        self.session = step.session
        self.method = choice("Method", "How the purest spectra in the scan are found", METHODS)
        self.method.value = "vca"
        self.count = counter("", "How many spectra to find", 1, MAX_COMPONENTS)
        self.count.value = 2
        self.suggest = button(
            "Suggest a count", "Estimate how many components stand above the noise"
        )
        self.find = button("Extract", "Find them, in the place of those that were extracted before")
        self.own = {
            "mu": Entry("Sparsity, mu", "GLUP: the larger, the fewer pixels it keeps", "automatic"),
            "spatial_radius": Entry("R_S (pixels)", "SSM-S: the reach in space", "automatic"),
            "spectral_radius": Entry(
                "R_\u03bb (of 255)", "SSM-S: the reach in spectrum", "automatic"
            ),
        }
        self.seed = seed_counter()
        self.dilution = choice("Dilution", "Whether dim pixels can be as pure as bright", _DILUTION)
        self.denoise = CheckBox(text="Average alike pixels", value=True, tooltip="Against noise")
        step.on(self.method, self.refresh)
        step.on(self.suggest, self._suggest)
        step.on(self.find, self._extract)
        self.widget = column(
            row(self.method, self.count),
            row(self.suggest, self.find),
            Fold(form(*self.own.values(), self.seed, self.dilution), self.denoise),
        )
        self._shown: Extraction | None = None

    def refresh(self) -> None:
        scan = self.session.scan
        settings = self.session.recipe.spectra.extract or (scan.extraction if scan else None)
        if settings is not None and settings is not self._shown:
            self._shown = settings
            for key in ("method", "count", "seed", "denoise"):
                getattr(self, key).value = getattr(settings, key)
            self.dilution.value = {None: "auto", True: "yes", False: "no"}[settings.dilution]
            for key, entry in self.own.items():
                entry.display(numbers(getattr(settings, key)))
        for key, entry in self.own.items():
            entry.visible = key in OWN_SETTINGS.get(self.method.value, ())

    def _suggest(self) -> None:
        from pa_unmix.endmembers.count import suggest_count

        scan = self.session.hand_in()
        inputs = scan.inputs()

        def done(suggestion: Any) -> None:
            self.count.value = count = suggestion.components
            self.session.say(f"Components that stand above the noise: {count}.")

        def work() -> Any:
            return suggest_count(inputs.corrected(), mask=inputs.definite_mask())

        self.session.run("count", "Counting components", work, done, scan=scan)

    def _extract(self) -> None:
        scan, updater = self.session.hand_in(), self.session.updater
        inputs = scan.inputs()
        settings = Extraction(
            **{key: getattr(self, key).value for key in ("method", "count", "seed", "denoise")},
            **{key: self.own[key].number() for key in OWN_SETTINGS.get(self.method.value, ())},
            dilution={"auto": None, "yes": True, "no": False}[self.dilution.value],
        )

        def done(outcome: Any) -> None:
            found, clusters = outcome
            spectra = scan.recipe.spectra
            names = {own.name for own in found}
            kept = [f for f in spectra.frozen if f.origin not in METHODS and f.name not in names]
            spectra = spectra.replace(frozen=(*kept, *found), extract=None)
            scan.recipe, scan.extraction = scan.recipe.replace(spectra=spectra), settings
            scan.remove(_CLUSTERS)
            if clusters is not None:
                scan.add(
                    _CLUSTERS, Labels, clusters, name="SSM-S clusters", visible=scan.result is None
                )
            self.session.say(f"{METHODS[settings.method]} found {len(found)} spectra: click Unmix.")
            updater.update()

        label = f"Extracting with {METHODS[settings.method]}"
        self.session.run("extract", label, lambda: _work(inputs, settings), done, scan=scan)


def _work(inputs: Inputs, settings: Extraction) -> tuple[Any, Any]:
    stack, mask = inputs.corrected(), inputs.definite_mask()
    found = extract(stack, settings, mask)
    if settings.method != "ssms":
        return freeze_spectra(found, settings.method), None
    from pa_unmix.endmembers.ssms import ssms_clusters

    radii = {key: getattr(settings, key) for key in OWN_SETTINGS["ssms"]}
    cache = FrameCache({_CLUSTERS: ssms_clusters(stack, mask=mask, spectra=found, **radii)})
    cache.frame(inputs.frame)
    return freeze_spectra(found, settings.method), cache.data(_CLUSTERS)
