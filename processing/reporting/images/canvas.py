"""The page, the image tile and the colours that all evidence images share. Positions and sizes are in pixels."""

import functools
import re
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from processing.core.masks import FOREGROUND_THRESHOLD
from processing.core.volume import Array, Grid
from processing.lirads.diagnostic_table import Category
from processing.lirads.features import Feature
from processing.reporting.fonts import PRIMARY_FONT_PATH, split_by_font

PAGE_WIDTH = 1400
PAGE_HEIGHT = 1200
PAGE_MARGIN = 24
CONTENT_WIDTH = PAGE_WIDTH - 2 * PAGE_MARGIN
TITLE_BAND_HEIGHT = 100
TILE_SIZE = 326
COLUMN_PITCH = 342

LINE_SPACING = 1.28
MAX_NOTICE_FONT_SIZE = 18
MIN_FONT_SIZE = 14
FOOTER_Y = PAGE_HEIGHT - 66
BOLD_WEIGHT = 600
TEXT_ANCHOR_FRACTIONS = {"l": 0.0, "m": 0.5, "r": 1.0}
OUTLINE_WIDTH_PIXELS = 2
WORD_SEPARATOR = re.compile(r"\s+(?!m[mL]\b)")
"""Keeps a number and its unit on one line."""
BOLD_FONT_SIZE = 34
"""Text of at least this size is bold."""
MASK_SIGMA_PIXELS = 0.5

Colour = tuple[int, int, int]
BACKGROUND_COLOUR = (12, 13, 16)
TEXT_COLOUR = (240, 240, 240)
DIM_COLOUR = (165, 170, 178)
LINE_COLOUR = (62, 66, 74)
WARNING_COLOUR = (255, 196, 64)
LESION_COLOUR = (120, 255, 120)
LIVER_COLOUR = (190, 180, 50)
VIABLE_COLOUR = (60, 230, 255)
VEIN_FINDING_COLOUR = (255, 110, 190)
DEFAULT_CATEGORY_COLOUR = (170, 190, 230)
CATEGORY_COLOURS: dict[Category | None, Colour] = dict.fromkeys([None, *Category], DEFAULT_CATEGORY_COLOUR) | {
    Category.LR_5: (255, 84, 84),
    Category.LR_4: (255, 160, 50),
    Category.LR_3: (250, 230, 90),
    Category.LR_2: (170, 220, 110),
    Category.LR_1: (90, 200, 130),
    Category.LR_M: (210, 130, 255),
    Category.LR_TIV: (255, 110, 190),
    Category.TR_VIABLE: (255, 130, 100),
    Category.TR_EQUIVOCAL: (240, 200, 140),
    Category.TR_NONPROGRESSING: (240, 200, 140),
    Category.TR_NONVIABLE: (140, 210, 190),
}

SCREEN_AXES_BY_NORMAL_AXIS = (
    ((0, 0, -1), (0, 1, 0)),  # sagittal
    ((0, 0, -1), (1, 0, 0)),  # coronal
    ((0, 1, 0), (1, 0, 0)),  # axial
)
"""The LPS directions of screen down and screen right, in the radiological display convention."""


def select_feature_colour(feature: Feature, present_colour: Colour, absent_colour: Colour) -> Colour:
    """Return WARNING_COLOUR if `feature` is borderline or not assessable."""
    if feature.borderline or feature.present is None:
        return WARNING_COLOUR
    return present_colour if feature.present else absent_colour


@functools.cache
def _load_font(font_path: Path, font_size: int) -> ImageFont.FreeTypeFont:
    font = ImageFont.truetype(font_path, font_size)
    if font_size >= BOLD_FONT_SIZE and font_path == PRIMARY_FONT_PATH:
        font.set_variation_by_axes([BOLD_WEIGHT])
    return font


@functools.lru_cache(maxsize=4096)
def measure_text_width(text: str, font_size: int) -> float:
    return sum(_load_font(font_path, font_size).getlength(run) for font_path, run in split_by_font(text))


@functools.cache
def _measure_baseline_offset(font_size: int, vertical_anchor: str) -> float:
    return _load_font(PRIMARY_FONT_PATH, font_size).getbbox("x", anchor=f"l{vertical_anchor}")[3]


def wrap_text(text: str, width: float, font_size: int) -> list[str]:
    """Break `text` into lines of at most `width`: at newlines and spaces, and inside a word that is too wide."""
    space_width = measure_text_width(" ", font_size)
    lines = []
    for paragraph in text.splitlines():
        line = ""
        line_width = 0.0
        for word in WORD_SEPARATOR.split(paragraph.strip()):
            tokens = [word] if measure_text_width(word, font_size) <= width else list(word)
            for index, token in enumerate(tokens):
                separator = " " if line and index == 0 else ""
                token_width = measure_text_width(token, font_size)
                line_width += len(separator) * space_width + token_width
                if line and line_width > width:
                    lines.append(line)
                    line = token
                    line_width = token_width
                else:
                    line += separator + token
        lines.append(line)
    return lines


class Page:
    """An RGB image with `notice` as its footer."""

    def __init__(self, notice: str) -> None:
        self.image = Image.new("RGB", (PAGE_WIDTH, PAGE_HEIGHT), BACKGROUND_COLOUR)
        self.draw = ImageDraw.Draw(self.image)
        self.image.paste(_render_footer(notice), (0, FOOTER_Y))

    def add_title_band(self, title: str) -> Image.Image:
        """Extend the page with a band at the top, where viewers overlay their own text, and return the final image."""
        self.image = ImageOps.expand(self.image, (0, TITLE_BAND_HEIGHT, 0, 0), BACKGROUND_COLOUR)
        self.draw = ImageDraw.Draw(self.image)
        self.draw_text(PAGE_WIDTH - PAGE_MARGIN, 16, title, 26, DIM_COLOUR, "ra")
        return self.image

    def draw_text(
        self, x: float, y: float, text: str, font_size: int, colour: Colour = TEXT_COLOUR, anchor: str = "la"
    ) -> None:
        """Draw one line. `anchor` is a Pillow text anchor."""
        _draw_line(self.draw, x, y, text, font_size, colour, anchor)

    def draw_paragraph(
        self,
        x: float,
        y: float,
        width: float,
        text: str,
        font_size: int,
        colour: Colour = TEXT_COLOUR,
        max_lines: int = 3,
    ) -> float:
        """Wrap `text` to `width`, and return the y coordinate below the last line.

        Text that needs more height than `max_lines` of `font_size` is set smaller, and is truncated at MIN_FONT_SIZE.
        """
        lines, font_size = _fit_text(text, width, font_size, max_lines)
        for line in lines:
            self.draw_text(x, y, line, font_size, colour)
            y += font_size * LINE_SPACING
        return y


def _fit_text(text: str, width: float, font_size: int, max_lines: int) -> tuple[list[str], int]:
    """Return the lines and their font size."""
    max_height = max_lines * font_size
    lines = wrap_text(text, width, font_size)
    while len(lines) * font_size > max_height and font_size > MIN_FONT_SIZE:
        font_size -= 1
        lines = wrap_text(text, width, font_size)
    line_count = max_height // font_size
    if len(lines) > line_count:
        shortened_line = lines[line_count - 1].rsplit(" ", maxsplit=3)[0]
        lines = [*lines[: line_count - 1], f"{shortened_line} ... (see the SR)"]
    return lines, font_size


def _draw_line(
    draw: ImageDraw.ImageDraw, x: float, y: float, text: str, font_size: int, colour: Colour, anchor: str = "la"
) -> None:
    x -= TEXT_ANCHOR_FRACTIONS[anchor[0]] * measure_text_width(text, font_size)
    # All runs share the baseline of the primary font.
    baseline_y = y + _measure_baseline_offset(font_size, vertical_anchor=anchor[1])
    for font_path, run in split_by_font(text):
        draw.text((x, baseline_y), run, colour, _load_font(font_path, font_size), "ls")
        x += measure_text_width(run, font_size)


@functools.lru_cache(maxsize=1)
def _render_footer(notice: str) -> Image.Image:
    footer = Image.new("RGB", (PAGE_WIDTH, PAGE_HEIGHT - FOOTER_Y), BACKGROUND_COLOUR)
    draw = ImageDraw.Draw(footer)
    draw.line((PAGE_MARGIN, 0, PAGE_WIDTH - PAGE_MARGIN, 0), LINE_COLOUR)
    lines, font_size = _fit_text(notice, CONTENT_WIDTH, MAX_NOTICE_FONT_SIZE, max_lines=2)
    for index, line in enumerate(lines):
        _draw_line(draw, PAGE_MARGIN, 6 + index * font_size * LINE_SPACING, line, font_size, DIM_COLOUR)
    return footer


class Tile:
    """A square view of one slice of `grid`, in the radiological display orientation. The draw methods return `self`."""

    def __init__(self, page: Page, x: int, y: int, size: int, grid: Grid) -> None:
        self._page = page
        self.x = x
        self.y = y
        self.size = size
        self._grid = grid
        self._pixels = np.zeros((size, size, 3), np.uint8)

        normal_axis = int(np.abs(np.cross(grid.axes[:, 1], grid.axes[:, 2])).argmax())
        direction_cosines = np.array(SCREEN_AXES_BY_NORMAL_AXIS[normal_axis]) @ (grid.axes / grid.spacing)[:, 1:]
        is_transposed = abs(direction_cosines[0, 0]) < abs(direction_cosines[0, 1])
        orientation = np.sign(direction_cosines) * (1 - np.eye(2) if is_transposed else np.eye(2))
        self.mm_per_pixel = float(max(np.array(grid.shape[1:]) * grid.spacing[1:])) / size
        # The affine map from a (row, column) of the tile to a (row, column) of the slice.
        self._matrix = orientation.T * self.mm_per_pixel / grid.spacing[1:, None]
        self._offset = (np.array(grid.shape[1:]) - 1) / 2 - self._matrix @ np.full(2, (size - 1) / 2)

    def draw_image(self, plane: Array, window_min: float, window_max: float) -> Tile:
        window_width = max(window_max - window_min, 1e-6)
        normalized = (self._resample_plane(plane, window_min) - window_min) / window_width
        cv2.cvtColor((255 * np.clip(normalized, 0, 1)).astype(np.uint8), cv2.COLOR_GRAY2RGB, self._pixels)
        return self

    def draw_mask(self, mask: Array, colour: Colour) -> Tile:
        """Draw the antialiased outline of the 2D `mask`."""
        coverage = self._resample_plane(cv2.GaussianBlur(mask.astype(np.float32), (3, 3), MASK_SIGMA_PIXELS))
        left, top, width, height = cv2.boundingRect((coverage > 0).view(np.uint8))
        if min(width, height) < 2:
            return self
        box = np.s_[top : top + height, left : left + width]
        slope = np.hypot(*np.gradient(coverage[box]))
        distance_pixels = np.abs(coverage[box] - FOREGROUND_THRESHOLD) / np.maximum(slope, 1e-6)
        opacity = np.clip((OUTLINE_WIDTH_PIXELS + 1) / 2 - distance_pixels, 0, 1)
        outline = np.nonzero(opacity)
        pixels = self._pixels[box]
        pixels[outline] = pixels[outline] + opacity[outline][:, None] * (np.array(colour, np.float32) - pixels[outline])
        return self

    def paste_on_page(self) -> Tile:
        self._page.image.paste(Image.fromarray(self._pixels), (self.x, self.y))
        return self

    def map_patient_to_page(self, point_mm: Array) -> tuple[float, float]:
        row, column = np.linalg.solve(self._matrix, self._grid.map_patient_to_indices(point_mm)[1:] - self._offset)
        return self.x + column, self.y + row

    def _resample_plane(self, plane: Array, fill_value: float = 0) -> Array:
        plane = np.nan_to_num(plane, nan=fill_value)
        affine = np.column_stack([self._matrix[::-1, ::-1], self._offset[::-1]])  # OpenCV uses (column, row) order.
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            plane.astype(np.float32), affine, (self.size, self.size), flags=flags, borderValue=(fill_value,)
        )
