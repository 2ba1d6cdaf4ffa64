"""The kind of figure that svmopt returns."""

import io
from typing import Any

import matplotlib
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

_TRUETYPE = 42  # matplotlib's default is Type 3, which many publishers refuse
_SCREEN_DPI = 150


class PaperFigure(Figure):
    """A figure whose PDF and PostScript files embed TrueType fonts, whatever rcParams say."""

    def savefig(self, fname: Any, **options: Any) -> None:
        """As `Figure.savefig`."""
        # PdfPages embeds its fonts when it closes, by the rcParams of that moment, and a page
        # that was drawn for another kind would be unreadable.
        fonts: Any = {"pdf.fonttype": _TRUETYPE, "ps.fonttype": _TRUETYPE}
        with matplotlib.rc_context(None if isinstance(fname, PdfPages) else fonts):
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        """Show itself in a notebook, even one that has not used pyplot."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=_SCREEN_DPI)
        return image.getvalue()
