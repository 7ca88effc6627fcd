"""The Recipe step: saving what was clicked, and the maps."""

from collections.abc import Sequence
from pathlib import Path

from magicgui.widgets import CheckBox, Widget

from pa_unmix import io
from pa_unmix.errors import InputError
from pa_unmix.plugin import replay
from pa_unmix.plugin.widgets.controls import button, note, row
from pa_unmix.plugin.widgets.step import Step
from pa_unmix.workflow.notes import Notes
from pa_unmix.workflow.plan import freeze_tables
from pa_unmix.workflow.recipe import Recipe

_RECIPES = ["Recipe (*.toml)"]
_MAPS = ["OME-Zarr (*.ome.zarr)", "OME-TIFF (*.ome.tif)", "MATLAB (*.mat)"]


class RecipeStep(Step):
    title = "Recipe"
    purpose = "Save or load all these settings, and save the maps"

    def build(self) -> Sequence[Widget]:
        self.save = button("Save recipe\N{HORIZONTAL ELLIPSIS}", "All settings, as a TOML file")
        self.load = button("Load recipe\N{HORIZONTAL ELLIPSIS}", "Use a saved recipe on this scan")
        self.refit = CheckBox(
            text="Fit afresh to each scan",
            tooltip="Extract spectra, fit ICA and find the FCLS scale for each scan again. "
            "Abundances of different scans can then not be compared",
        )
        self.on(self.refit, lambda: setattr(self.session, "fit_afresh", self.refit.value))
        self.maps = button("Save maps\N{HORIZONTAL ELLIPSIS}", "Every frame of the result")
        self.on(self.save, lambda: self.ask_save("recipe", _RECIPES, self.save_recipe))
        self.on(self.load, lambda: self.ask_open("Load a recipe", _RECIPES, self.load_recipe))
        self.on(self.maps, lambda: self.ask_save("maps", _MAPS, self.save_maps))
        hint = note("pa-unmix run SCANS --recipe FILE --out FOLDER gives the same numbers.")
        return [row(self.save, self.load), self.refit, hint, self.maps]

    def refresh(self) -> None:
        self.refit.value = self.session.fit_afresh

    def save_recipe(self, path: Path) -> None:
        """The scan's own drawings go into its notes, where ``pa-unmix run`` finds them."""
        scan = self.session.hand_in()
        recipe, notes, beside = replay.recipe_job(self.session), replay.notes_of(scan), scan.path

        def work() -> str:
            recipe().save(path)
            return f"Saved {path.name}{_save_notes(notes, beside)}."

        self.session.run("recipe", "Saving the recipe", work, self.session.say)

    def load_recipe(self, path: Path) -> None:
        recipe = Recipe.load(path)
        recipe = recipe.replace(spectra=freeze_tables(recipe.spectra))
        self.session.first_recipe = recipe  # scans that are opened later start with it too
        if (scan := self.session.scan) is not None:
            for role in scan.layers("picks/"):
                scan.remove(role)
            scan.extraction = None
            self.session.describe(recipe.stack, overrule=False)
        self.session.say(f"Loaded {path.name}.")
        self.session.set_recipe(recipe)

    def save_maps(self, path: Path) -> None:
        if (result := self.session.require().result) is None:
            raise InputError("There are no maps yet. Click Unmix first.")
        self.session.run(
            f"write {path}",
            "Writing the maps",
            lambda: io.write(result.maps, path),
            lambda _: self.session.say(f"Saved {path}."),
        )


def _save_notes(notes: Notes, scan: Path | None) -> str:
    """Returns how the sentence on the recipe goes on."""
    if scan is None:
        return ", without this scan's drawings, since it has no file" * replay.has_drawings(notes)
    try:
        path = replay.save_beside(notes, scan)
    except (InputError, OSError) as error:
        raise InputError(f"The recipe is saved, but not this scan's own notes: {error}") from None
    return f", and this scan's own settings and drawings as {path.name} beside it" if path else ""
