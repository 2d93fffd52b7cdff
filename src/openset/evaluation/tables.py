"""A comparison's table, as Markdown and as LaTeX."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_COLUMNS = {
    "auroc": "AUROC",
    "oscr": "OSCR",
    "fpr95": "FPR95",
    "macro_f1": "Macro-F1",
    "closed_accuracy": "Accuracy",
    "known_rejected": "Knowns rejected",
    "unknown_rejected": "Unknowns caught",
}
# The reject rate is to be kept, so no value of it is the best.
_BEST = dict.fromkeys(_COLUMNS.keys() - {"known_rejected"}, max) | {"fpr95": min}
_LATEX = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_LATEX |= {"<": "textless", ">": "textgreater", "|": "textbar"}
MARKDOWN_START, LATEX_START = "<!-- openset compare -->\n", "% openset compare\n"


class Cell(NamedTuple):
    mean: float | None
    std: float | None
    is_best: bool

    def text(self, between: str, bold: str) -> str:
        if self.mean is None:
            return "n/a"
        mean = (bold if self.is_best else "{}").format(f"{100 * self.mean:.1f}")
        return mean if self.std is None else f"{mean} {between} {100 * self.std:.1f}"


class Table(NamedTuple):
    """A block of rows for each set of unknowns. A row is its names, and then its figures."""

    titles: list[str]
    blocks: list[list[tuple[list[str], list[Cell]]]]
    note: str

    @classmethod
    def of(cls, ranking: Sequence[Mapping[str, Any]]) -> "Table":
        named = ["backbone"] if "backbone" in ranking[0] else ["head", "filter"]
        keys = [key for key in _COLUMNS if any(row[key]["mean"] is not None for row in ranking)]
        sets = list(ranking[0].get("unknowns", {}))
        blocks = []
        for name in sets or [""]:
            rows = [{**row, **row.get("unknowns", {}).get(name, {})} for row in ranking]
            means = {
                key: [r[key]["mean"] for r in rows if r[key]["mean"] is not None] for key in keys
            }
            best = {key: _BEST[key](means[key]) for key in keys if key in _BEST and means[key][1:]}
            blocks.append(
                [
                    (
                        [name] * bool(sets) + [row[key] for key in named],
                        [
                            Cell(row[k]["mean"], row[k]["std"], row[k]["mean"] == best.get(k))
                            for k in keys
                        ],
                    )
                    for row in rows
                ]
            )
        count = len(ranking[0]["auroc"]["splits"])
        over = f"the mean and the standard deviation of {count} runs" if count > 1 else "one run"
        titles = ["Unknowns"] * bool(sets) + [key.title() for key in named]
        return cls(
            titles + [_COLUMNS[key] for key in keys], blocks, f"Figures are in %, and show {over}."
        )

    @property
    def n_names(self) -> int:
        return len(self.blocks[0][0][0])

    def as_markdown(self) -> str:
        rows = [self.titles, ["---"] * self.n_names + ["--:"] * (len(self.titles) - self.n_names)]
        rows += [
            [*map(_markdown_text, names), *(cell.text("±", "**{}**") for cell in cells)]
            for block in self.blocks
            for names, cells in block
        ]
        lines = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        return f"{MARKDOWN_START}\n{lines}\n{self.note}\n"

    def as_latex(self) -> str:
        alignment = ("l" * self.n_names).ljust(len(self.titles), "r")
        lines = [f"% It needs \\usepackage{{booktabs}}. {self.note}"]
        lines += [
            f"\\begin{{tabular}}{{{alignment}}}",
            "\\toprule",
            " & ".join(self.titles) + " \\\\",
        ]
        for block in self.blocks:
            lines.append("\\midrule")
            for names, cells in block:
                figures = (cell.text("$\\pm$", "\\textbf{{{}}}") for cell in cells)
                lines.append(" & ".join([*map(_latex_text, names), *figures]) + " \\\\")
        return LATEX_START + "\n".join([*lines, "\\bottomrule", "\\end{tabular}\n"])


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def _latex_text(text: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        if match[0] in "[*":  # after the line break that ends a row, it would be an argument
            return f"{{{match[0]}}}"
        return f"\\{_LATEX[match[0]]}{{}}" if match[0] in _LATEX else f"\\{match[0]}"

    return re.sub(r"[\\~^<>|&%$#_{}\[*]", escaped, " ".join(text.split()))
