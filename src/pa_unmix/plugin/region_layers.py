"""A scan's regions as Shapes and Labels layers, and back."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels, Shapes

from pa_unmix.errors import InputError
from pa_unmix.plugin.appearance import outline_shapes
from pa_unmix.plugin.geometry import labels_of, outlines_of
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.tags import REGIONS, tag_of
from pa_unmix.workflow.notes import Notes

DRAWN, PAINTED = "drawn regions", "painted regions"


def region_layers(scan: OpenScan) -> list[Any]:
    """Those that can hold this scan's regions: its own, and the user's."""

    def fits(layer: Any) -> bool:
        tag = tag_of(layer)
        return not tag or (tag.scan == scan.id and tag.role in (REGIONS, DRAWN, PAINTED))

    return [x for x in scan.viewer.layers if isinstance(x, Labels | Shapes) and fits(x)]


def regions_of(layer: Labels | Shapes, scan: OpenScan) -> dict[str, Any]:
    """The layer as the fields of `Notes` that hold regions."""
    if isinstance(layer, Shapes):
        return {"outlines": tuple(outlines_of(layer, scan)), "labels": None, "label_names": {}}
    labels = labels_of(layer, scan)
    names = dict(enumerate(labels.attrs.get("names", ()), start=1))
    if "t" in labels.dims:
        frames = np.concatenate([pd.unique(frame[frame > 0]) for frame in labels.values])
        if len(frames) == len(set(frames)):  # what is painted on one frame is meant for all
            labels = labels.max("t")
    return {"outlines": (), "labels": labels, "label_names": names}


def add_outlines(scan: OpenScan, notes: Notes) -> Shapes:
    """A layer to draw on, which starts with the outlines in ``notes``."""
    shapes, style = outline_shapes(notes.outlines, scan.stack)
    layer = scan.add(DRAWN, Shapes, shapes or None, name=DRAWN, **style)
    layer.events.data.connect(_name_new_shape)
    return layer


def add_labels(scan: OpenScan, notes: Notes) -> Labels:
    assert notes.labels is not None
    names = {"index": list(notes.label_names), "name": list(notes.label_names.values())}
    style = {"features": names} if notes.label_names else {}
    return scan.add(PAINTED, Labels, notes.labels.values.astype(np.int32), name=PAINTED, **style)


def rename(layer: Labels | Shapes, name: str) -> None:
    """Name the selected shapes or else the newest, or the selected label."""
    if isinstance(layer, Labels):
        names = _label_names(layer) | {layer.selected_label: name}
        layer.features = {"index": list(names), "name": list(names.values())}
    elif not layer.nshapes:
        raise InputError("There is no shape to name. Draw one first.")
    else:
        _rename_shapes(layer, dict.fromkeys(layer.selected_data or [layer.nshapes - 1], name))


def selected_name(layer: Labels | Shapes) -> str:
    """Of the region that `rename` would name."""
    if isinstance(layer, Labels):
        return str(_label_names(layer).get(layer.selected_label, ""))
    names = _shape_names(layer)
    return names[max(layer.selected_data, default=-1)] if names else ""


def _label_names(layer: Labels) -> dict[int, str]:
    features = layer.features
    return dict(zip(features.get("index", ()), features.get("name", ()), strict=False))


def _shape_names(layer: Shapes) -> list[str]:
    names = layer.features.get("name", [""] * layer.nshapes)
    return [name if isinstance(name, str) else "" for name in names]


def _rename_shapes(layer: Shapes, changes: dict[int, str]) -> None:
    names = [changes.get(index, name) for index, name in enumerate(_shape_names(layer))]
    layer.features = layer.features.assign(name=np.array(names, dtype=object))
    layer.refresh_text()


def _name_new_shape(event: Any) -> None:
    """napari would give it the name of the shape that was selected last."""
    if str(event.action) == "added" and len(event.data_indices) == 1:
        layer = event.source
        taken = _shape_names(layer)[:-1]
        names = (f"region {number}" for number in itertools.count(layer.nshapes))
        _rename_shapes(layer, {layer.nshapes - 1: next(n for n in names if n not in taken)})
