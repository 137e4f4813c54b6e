"""Image panels of a CT or MRI result, each with a scale bar, its source image and a locator."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from processing.core.phases import AncillarySeries, Phase
from processing.core.registered_volume import RegisteredVolume
from processing.core.volume import Array, Grid, Volume
from processing.dicom.stacks import Stack
from processing.pipeline.multiphase.features.diameter import Diameter
from processing.pipeline.multiphase.findings import MultiphaseFindings, format_image_location
from processing.pipeline.multiphase.phases.phase_candidates import PhaseCandidate
from processing.reporting.images.canvas import (
    BACKGROUND_COLOUR,
    CATEGORY_COLOURS,
    DIM_COLOUR,
    LINE_COLOUR,
    LIVER_COLOUR,
    TEXT_COLOUR,
    TILE_SIZE,
    VEIN_FINDING_COLOUR,
    VIABLE_COLOUR,
    WARNING_COLOUR,
    Colour,
    Page,
    Tile,
    measure_text_width,
)
from processing.reporting.images.windows import Window, compute_overview_window

CAPTION_HEIGHT = 22
CAPTION_FONT_SIZE = 15
LOCATOR_SIZE_FRACTION = 0.24
SCALE_LENGTHS_MM = (5, 10, 20, 50, 100)
MAX_SCALE_FRACTION = 0.3
"""The scale bar is the longest of SCALE_LENGTHS_MM within this fraction of the panel's width."""
CALIPER_RADIUS = 6
OVERVIEW_MARGIN_MM = 35
NUMBER_FONT_SIZE = 18

Outline = tuple[Array, Colour]
"""A 2D mask on the panel's grid, and its colour."""


def crop_slice(grid: Grid, slice_index: int) -> Grid:
    return grid.crop((slice(slice_index, slice_index + 1), slice(0, grid.shape[1]), slice(0, grid.shape[2])))


def build_slice_grid(reference_grid: Grid, centre_mm: Array, half_width_mm: float) -> Grid:
    """Return a square single-slice grid around `centre_mm`, on the nearest slice of `reference_grid`."""
    centre_indices = reference_grid.map_patient_to_indices(centre_mm)
    half_shape = np.rint(half_width_mm / reference_grid.spacing[1:])
    slice_index = np.clip(centre_indices[0], 0, reference_grid.shape[0] - 1)
    origin_mm = reference_grid.map_indices_to_patient(np.rint([slice_index, *(centre_indices[1:] - half_shape)]))
    return Grid((1, *(2 * half_shape + 1).astype(int).tolist()), origin_mm, reference_grid.axes)


def draw_calipers(page: Page, tile: Tile, diameter: Diameter, colour: Colour) -> None:
    for x, y in map(tile.map_patient_to_page, diameter.endpoints_mm):
        page.draw.line((x - CALIPER_RADIUS, y, x + CALIPER_RADIUS, y), colour, 2)
        page.draw.line((x, y - CALIPER_RADIUS, x, y + CALIPER_RADIUS), colour, 2)


def draw_label(page: Page, x: float, y: float, text: str, font_size: int, colour: Colour = TEXT_COLOUR) -> None:
    """Draw `text` on a dark box whose top left corner is (`x`, `y`)."""
    page.draw.rectangle((x, y, x + measure_text_width(text, font_size) + 8, y + 1.4 * font_size), BACKGROUND_COLOUR)
    page.draw_text(x + 4, y, text, font_size, colour)


@dataclass(frozen=True, eq=False)
class PanelPainter:
    """Draws the panels of one result. A `plane` is a Volume with a single slice."""

    findings: MultiphaseFindings
    _locator_planes: dict[tuple[int, int], tuple[Volume, Window]] = field(default_factory=dict, init=False)

    @cached_property
    def liver_corners_mm(self) -> Array:
        return self.findings.images.liver.compute_foreground_corners()

    def draw_panel(
        self,
        page: Page,
        x: int,
        y: int,
        plane: Volume,
        window: Window,
        source: str,
        outlines: Sequence[Outline] = (),
        size: int = TILE_SIZE,
    ) -> Tile:
        """Draw a magnified view. `source` names the image that `plane` shows."""
        tile = Tile(page, x, y, size, plane.grid).draw_image(plane.voxels[0], *window)
        for mask, colour in outlines:
            tile.draw_mask(mask, colour)
        annotate_tile(page, tile.paste_on_page(), source, window)
        self._draw_locator(page, tile, plane.grid)
        return tile

    def draw_overview(self, page: Page, x: int, y: int, size: int, point_mm: Array) -> None:
        """Draw the whole liver and all observations on the reference slice through `point_mm`."""
        grid = self._build_overview_grid(point_mm)
        self.draw_outlined_plane(
            page, x, y, size, grid, self.format_source(self.findings.images.context.reference, grid)
        )

    def draw_outlined_plane(self, page: Page, x: int, y: int, size: int, grid: Grid, source: str) -> Tile:
        """Draw the reference phase on the single-slice `grid`, with the liver and the numbered observations."""
        images = self.findings.images
        plane = images.reference.resample(grid, fill_value=np.nan).voxels[0]
        window = compute_overview_window(images.context.modality, plane)
        tile = Tile(page, x, y, size, grid).draw_image(plane, *window)
        tile.draw_mask(images.liver.resample(grid).voxels[0], LIVER_COLOUR)
        labels = []
        for observation in self.findings.observations:
            mask = observation.mask.resample(grid)
            colour = CATEGORY_COLOURS[observation.assessment.category]
            tile.draw_mask(mask.voxels[0], colour)
            if observation.response and observation.response.viable_tumour:
                tile.draw_mask(observation.response.viable_tumour.mask.resample(grid).voxels[0], VIABLE_COLOUR)
            if observation.vein_finding and not observation.overrides.vein_dismissed:
                tile.draw_mask(observation.vein_finding.mask.resample(grid).voxels[0], VEIN_FINDING_COLOUR)
            if mask.voxels.any():
                corners = np.array([tile.map_patient_to_page(point) for point in mask.compute_foreground_corners()])
                labels.append((corners[:, 0].mean(), corners[:, 1].min(), f"#{observation.number}", colour))
        tile.paste_on_page()
        for label_x, top_y, label, colour in labels:
            draw_label(page, label_x - NUMBER_FONT_SIZE, max(top_y - 28, y), label, NUMBER_FONT_SIZE, colour)
        annotate_tile(page, tile, source, window)
        return tile

    def format_source(self, series: Phase | AncillarySeries, grid: Grid, volume: RegisteredVolume | None = None) -> str:
        """Name the stored image that is nearest to the centre of `grid`. `volume` selects among arterial volumes."""
        context = self.findings.images.context
        if isinstance(series, AncillarySeries) and series not in self.findings.selection.ancillary_series:
            return series.label  # Signing selects the series again, possibly under changed settings.
        if volume is None:
            volume = context.phases[series] if isinstance(series, Phase) else context.ancillary_series[series]
        return format_image_name(self._find_stack(series, volume), grid.corners.mean(axis=0), volume.transform)

    def _find_stack(self, series: Phase | AncillarySeries, volume: RegisteredVolume) -> Stack:
        selection = self.findings.selection
        if isinstance(series, AncillarySeries):
            return selection.ancillary_series[series]
        candidates = [selection.phases[series]] if series in selection.phases else []
        if series is not Phase.ARTERIAL or not selection.additional_arterial:
            return candidates[0].stack
        return self._match_arterial_stack(volume, [*candidates, *selection.additional_arterial])

    def _match_arterial_stack(self, volume: RegisteredVolume, candidates: Sequence[PhaseCandidate]) -> Stack:
        """Identify the source of `volume` by its voxels, because a stored case keeps no reference to the stack."""
        grid = self._build_overview_grid(self.liver_corners_mm.mean(axis=0))
        plane = volume.source.resample(grid).voxels
        differences = [np.abs(candidate.preview.resample(grid).voxels - plane) for candidate in candidates]
        liver_mask = self.findings.images.liver.resample(grid).voxels
        return candidates[int(np.argmin([np.nansum(difference[liver_mask]) for difference in differences]))].stack

    def _build_overview_grid(self, point_mm: Array) -> Grid:
        grid = self.findings.images.context.grid
        corner_indices = grid.map_patient_to_indices(self.liver_corners_mm)
        centre_indices = corner_indices.mean(axis=0)
        centre_indices[0] = grid.map_patient_to_indices(point_mm)[0]
        half_width_mm = (np.ptp(corner_indices, axis=0) * grid.spacing)[1:].max() / 2 + OVERVIEW_MARGIN_MM
        return build_slice_grid(grid, grid.map_indices_to_patient(centre_indices), half_width_mm)

    def _draw_locator(self, page: Page, tile: Tile, grid: Grid) -> None:
        """Draw the whole slice in the top right corner of `tile`, with a frame around the field of view of `grid`."""
        size = round(LOCATOR_SIZE_FRACTION * tile.size)
        x = tile.x + tile.size - size
        plane, window = self._get_locator_plane(grid.corners.mean(axis=0), size)
        locator = Tile(page, x, tile.y, size, plane.grid).draw_image(plane.voxels[0], *window).paste_on_page()
        corners = np.array([locator.map_patient_to_page(corner) for corner in grid.corners])
        corners = corners.clip((x, tile.y), (x + size - 1, tile.y + size - 1))
        page.draw.rectangle((x, tile.y, x + size - 1, tile.y + size - 1), outline=LINE_COLOUR)
        page.draw.rectangle((*corners.min(axis=0), *corners.max(axis=0)), outline=WARNING_COLOUR)

    def _get_locator_plane(self, point_mm: Array, size: int) -> tuple[Volume, Window]:
        """Return the slice through `point_mm` at about `size` pixels. The panels of an observation share it."""
        images = self.findings.images
        key = (round(images.context.grid.map_patient_to_indices(point_mm)[0]), size)
        if key not in self._locator_planes:
            overview_grid = self._build_overview_grid(point_mm)
            bin_factor = max(overview_grid.shape[1] // size, 1)
            plane = images.reference.resample(overview_grid.reduce(1, bin_factor), fill_value=np.nan)
            self._locator_planes[key] = plane, compute_overview_window(images.context.modality, plane.voxels)
        return self._locator_planes[key]


def format_image_name(stack: Stack, point_mm: Array, transform: sitk.Transform | None) -> str:
    """Name the image of `stack` that is nearest to the reference point `point_mm`, which `transform` maps to it."""
    if transform:
        point_mm = np.array(transform.TransformPoint(point_mm.tolist()))
    image = stack.get_nearest_image(round(float(stack.grid.map_patient_to_indices(point_mm)[0])))
    return format_image_location(stack.name, image.instance_number, image.frame_number)


def annotate_tile(page: Page, tile: Tile, source: str, window: Window | None = None) -> None:
    """Draw the caption along the bottom edge of `tile`, and the scale bar above it."""
    caption_y = tile.y + tile.size - CAPTION_HEIGHT
    right_x = tile.x + tile.size
    page.draw.rectangle((tile.x, caption_y, right_x, caption_y + CAPTION_HEIGHT), BACKGROUND_COLOUR)
    page.draw_paragraph(tile.x, caption_y, tile.size, source, CAPTION_FONT_SIZE, DIM_COLOUR, max_lines=1)
    if window and measure_text_width(f"{source}  {window.label}", CAPTION_FONT_SIZE) < tile.size:
        page.draw_text(right_x, caption_y, window.label, CAPTION_FONT_SIZE, DIM_COLOUR, "ra")

    max_length_mm = MAX_SCALE_FRACTION * tile.size * tile.mm_per_pixel
    length_mm = max((length for length in SCALE_LENGTHS_MM if length <= max_length_mm), default=SCALE_LENGTHS_MM[0])
    bar = (tile.x + 6, caption_y - 7, tile.x + 6 + length_mm / tile.mm_per_pixel, caption_y - 7)
    page.draw.line(bar, BACKGROUND_COLOUR, 7)
    page.draw.line(bar, TEXT_COLOUR, 3)
    draw_label(page, tile.x + 6, caption_y - 31, f"{length_mm} mm", CAPTION_FONT_SIZE)
