"""Formats results as text, as JSON, and as one self-contained HTML page."""

import base64
import io
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from html import escape
from typing import TYPE_CHECKING

from mien.messages import escape_control_characters
from mien_trainer.evaluation.action_scores import ActionResults
from mien_trainer.evaluation.experiments import Results
from mien_trainer.evaluation.tables import (
    Coverage,
    Table,
    build_action_table,
    build_label_tables,
    describe_kinds,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_NARROW_COLUMNS = 4  # on a phone, a table with more shows each row as a block of named values
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem; color: #1b1f24;
  overflow-wrap: break-word }
h2 { font-size: 1.05rem; margin: 2rem 0 .5rem } img { max-width: 100%; vertical-align: top }
section { overflow-x: auto } td span { white-space: nowrap }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem 1.2rem .2rem 0; text-align: left; vertical-align: top }
tr { border-bottom: 1px solid #d8dee4 }
@media (max-width: 40rem) {
  table { width: 100%; font-size: 13px } th, td { padding-right: .4rem }
  td { min-width: 3.5em } td:first-child { min-width: 5em; overflow-wrap: anywhere }
  .wide thead { display: none }
  .wide tr { display: grid; grid-template-columns: repeat(3, 1fr); padding: .3rem 0 }
  .wide td:first-child { font-weight: bold }
  .wide td::before { content: attr(data-heading); display: block; color: #57606a; font-weight: normal }
}
</style>"""


@dataclass(frozen=True)
class Report:
    """`no_face_paths` and `errors` list what training or testing skipped. `coverage` counts only testing."""

    data_name: str
    model_name: str
    coverage: Coverage
    no_face_paths: Sequence[str] = ()
    errors: Sequence[str] = ()
    label_results: Results | None = None
    action_results: ActionResults | None = None

    @property
    def heading(self) -> str:
        heading = f"{self.model_name} on {self.data_name}"
        if results := self.label_results:
            counts = {"subjects": results.subjects or 0, "seeds": results.seeds}
            details = (f"{count:,} {noun}" for noun, count in counts.items() if count > 1)
            heading = ", ".join([f"{heading}: {results.protocol}", *details])
        return escape_control_characters(heading)

    def format_text(self) -> str:
        return "\n\n".join(
            ["\n".join([self.heading, *self._describe_kinds()]), *map(str, self._build_tables())]
        )

    def format_json(self) -> str:
        fields = {
            "data": self.data_name,
            "model": self.model_name,
            **(asdict(self.label_results) if self.label_results else {}),
            **({"actions": asdict(self.action_results)} if self.action_results else {}),
            "coverage": asdict(self.coverage),
            "faceless": self.no_face_paths,
            "problems": self.errors,
        }
        return json.dumps(fields, indent=1, allow_nan=False) + "\n"

    def format_html(self) -> str:
        summary, *details = map(_format_table, self._build_tables())
        parts = [f"<title>{escape(self.heading)}</title><h1>Mien evaluation</h1>"]
        parts += [f"<p>{escape(line)}</p>" for line in (self.heading, *self._describe_kinds())]
        parts += [summary, *self._render_plots(), *details]
        for title, names in (
            ("Left out: no face", self.no_face_paths),
            ("Left out: unreadable", self.errors),
        ):
            if names:
                items = "".join(f"<li>{escape(name)}</li>" for name in names)
                parts.append(
                    f"<details><summary>{title} ({len(names):,})</summary><ul>{items}</ul></details>"
                )
        return "\n".join([_HEAD, *parts, "</html>\n"])

    def _describe_kinds(self) -> list[str]:
        return describe_kinds(self.label_results) if self.label_results else []

    def _build_tables(self) -> Iterator[Table]:
        if self.label_results:
            yield from build_label_tables(self.label_results, self.coverage)
        if self.action_results:
            yield build_action_table(self.action_results, self.coverage)

    def _render_plots(self) -> list[str]:
        if not self.label_results:
            return []
        import matplotlib

        from mien_trainer.evaluation.plots import STYLE, create_plots

        with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
            return [
                f"<h2>{escape(caption)}</h2>" + "".join(_format_figure(figure, caption) for figure in figures)
                for caption, figures in create_plots(self.label_results)
            ]


def _format_figure(figure: Figure, caption: str) -> str:
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return f'<img alt="{escape(caption)}" src="data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}">'


def _format_table(table: Table) -> str:
    def format_row(cells: list[str]) -> str:
        pairs = zip(table.header, cells, strict=True)
        return "".join(
            f'<td data-heading="{escape(heading)}">{_format_cell(cell)}</td>' for heading, cell in pairs
        )

    head = "".join(f"<th>{escape(heading)}</th>" for heading in table.header)
    body = "".join(f"<tr>{format_row(cells)}</tr>" for cells in table.rows)
    attributes = ' class="wide"' if len(table.header) > _MAX_NARROW_COLUMNS else ""
    note = f"<p><b>{escape(table.note)}</b></p>" if table.note else ""
    return (
        f"<section><h2>{escape(table.title)}</h2>"
        f"<table{attributes}><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{note}</section>"
    )


def _format_cell(text: str) -> str:
    """Escape `text`, and keep a confidence interval on one line."""
    return re.sub(r"\([\d.–]+\)", r"<span>\g<0></span>", escape(text))
