"""From sections to one HTML file that needs nothing else."""

import re
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from importlib import import_module, resources
from io import StringIO
from os import PathLike
from pathlib import Path
from shutil import copymode
from typing import Any, TextIO
from uuid import uuid4

from ..plot._canvas import Axes

_STYLE = {
    "svg.fonttype": "none",  # text stays text, in the reader's own fonts
    "font.size": 9.5,
    "axes.edgecolor": "#9aa5b1",
    **dict.fromkeys(["xtick.color", "ytick.color", "axes.labelcolor"], "#52606d"),
}


def check_installed() -> None:
    for name in ("jinja2", "matplotlib"):
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            raise ImportError(
                f"Report needs {name}, which comes with the 'report' extra: "
                'pip install "skcig[report]"'
            ) from error


def render(**variables: Any) -> str:
    """Fill in the template. Only our own styles, script and SVG are not escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["count"] = "{:,}".format
    folder = resources.files(__package__) / "templates"
    styles, script = (
        (folder / name).read_text(encoding="utf-8")
        for name in ("report.css", "report.js")
    )
    # The page tells the browser to run this one script and to fetch nothing.
    digest = b64encode(sha256(script.encode()).digest()).decode()
    environment.globals |= variables
    template = environment.get_template("report.html")
    return template.render(styles=styles, script=script, script_digest=digest)


def svg(draw: Callable[[Axes], None], number: int) -> str:
    """Draw a chart as wide as a phone, whatever the user's matplotlib settings."""
    from matplotlib import style
    from matplotlib.figure import Figure

    # The salt keeps ids apart between charts, and the same from one run to the next.
    settings = _STYLE | {"svg.hashsalt": str(number)}
    with style.context(["default", settings]), warnings.catch_warnings():
        # The browser has fonts for the scripts that matplotlib lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently")
        figure, text = Figure(figsize=(4.2, 2.3), layout="constrained"), StringIO()
        draw(figure.subplots())
        nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", transparent=True, metadata=nothing)
    markup = text.getvalue()
    # Groups are numbered alike in every figure, and a page cannot repeat an id.
    return re.sub(r'<g id="\w[\w.]*"', "<g", markup[markup.index("<svg") :])


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[TextIO]:
    """Open a draft beside ``path``, which takes its place only once it is whole."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a file. Pass a name such as 'model.html'.")
    draft = target.with_name(f".{uuid4().hex}.tmp")
    try:
        file = draft.open("x", encoding="utf-8", errors="replace", newline="")
    except OSError as error:
        message = f"Cannot write the report in {target.parent}: {error.strerror}."
        raise type(error)(message) from None
    try:
        with file:
            if target.exists():
                copymode(target, draft)
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
