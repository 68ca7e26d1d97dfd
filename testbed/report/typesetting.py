"""Tables as Markdown and LaTeX, in which users' text stays text."""

import re
from collections.abc import Iterable

from testbed.report.console import one_line
from testbed.report.grids import Grid

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#@:]")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # or a row's `\\` would read them
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
    }
)


def markdown(grids: Iterable[Grid]) -> str:
    def plain(words: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", one_line(words))

    lines = []
    for caption, header, rows in grids:
        first, *others = ("| " + " | ".join(map(plain, row)) + " |" for row in [header, *rows])
        rule = "|:--|" + "--:|" * len(header[1:])
        lines += [plain(caption), "", first, rule, *others, ""]
    return "\n".join(lines)


def latex(grids: Iterable[Grid]) -> str:
    def plain(words: str) -> str:
        return one_line(words).translate(_LATEX)

    lines = [r"% Needs booktabs and graphicx, and LuaLaTeX for labels in other alphabets."]
    for caption, header, rows in grids:
        first, *others = (" & ".join(map(plain, row)) + r" \\" for row in [header, *rows])
        lines += [
            r"\begin{table*}\centering\small",
            rf"\caption{{{plain(caption)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * len(header[1:])}}}",
            *(r"\toprule", first, r"\midrule", *others, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table*}",
            "",
        ]
    return "\n".join(lines)
