"""Networks as delimited text: an edge list or a weight matrix, told apart by their content."""

import re
from collections.abc import Hashable, Iterable

import networkx as nx
import numpy as np

from dolmpi.errors import InputError
from dolmpi.readers.numerals import is_number, parse_number
from dolmpi.readers.source import Source
from dolmpi.readers.spellings import tidy
from dolmpi.readers.text import Record, find_separator, records
from dolmpi.readers.text_matrix import Matrix, read_matrix

_ARROW = re.compile(r"\s*(<?->|\s--\s)\s*")
_NO_NODE = ("nan", "n/a", "null")
_ENDS = (r"source|src|from|tail|u|i|node ?(1|a)", r"target|dst|dest\w*|to|head|v|j|node ?(2|b)")


def read_rows(source: Source, text: str, directed: bool) -> nx.Graph | np.ndarray:
    # Without comments, and the dictionaries that networkx writes after each edge.
    lines = re.sub(
        r"(?m)^[ \t]*(%|#(?![A-Z/0]+[!?,;\t])).*$|[ \t]#\s.*$|[ \t,;]\{.*\}[ \t]*$", "", text
    ).splitlines(True)
    filled = [line for line in lines if line.strip()]
    if filled and _ARROW.search(filled[-1]):
        directed = directed or any("->" in line and "<->" not in line for line in filled)
        rows = []
        for number, line in enumerate(lines, 1):
            pieces = _ARROW.split(line.strip().removesuffix(";"))
            for at in range(1, len(pieces), 2):
                ends = [pieces[at - 1], pieces[at + 1]]
                rows.append(Record(number, ends))
                if pieces[at] != "->":
                    rows.append(Record(number, ends[::-1]))
        return _edge_list(source, rows, directed)
    rows = list(records(lines, find_separator(filled[:200])))
    if not rows:
        raise InputError(f"{source} is empty")
    if (named := _named_columns(rows)) is not None:
        return _edge_list(source, named, directed)
    if not {".edges", ".edgelist"} & {suffix.lower() for suffix in source.path.suffixes}:
        matrix = _as_matrix(source, rows)
        if matrix is not None:
            return _in_column_order(source, matrix)
    return _edge_list(source, _below_titles(rows), directed)


def simple_graph(
    nodes: Iterable[Hashable], links: Iterable[tuple[Hashable, Hashable]], directed: bool
) -> nx.Graph:
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from((a, b) for a, b in links if a != b)
    return graph


def _named_columns(rows: list[Record]) -> list[Record] | None:
    """The rows below a header such as `source,target`, as [source, target, weight]."""
    for at, (_, cells) in enumerate(rows[:20]):
        names = [cell.lower().replace("_", " ") for cell in cells]
        found = [
            next((i for i, name in enumerate(names) if re.fullmatch(pattern, name)), None)
            for pattern in (*_ENDS, "weight")
        ]
        body = rows[at + 1 :]
        if None in found[:2] or any(cells[found[0] or 0] in row.cells for row in body):
            continue
        used = [i for i in found if i is not None]
        padded = ((line, row + [""] * len(names)) for line, row in body)
        return [Record(line, [row[i] for i in used]) for line, row in padded]
    return None


def _as_matrix(source: Source, rows: list[Record]) -> Matrix | None:
    """The file as a square matrix, or None if it is an edge list."""
    last = rows[-1].cells
    is_wide = len(last) > 3 and all(map(is_number, last[1:4]))
    try:
        matrix = read_matrix(source)
    except InputError:
        firsts = (parse_number(cell.replace(",", ".")) for row in rows for cell in row.cells[:2])
        if is_wide or any(0 < (number or 0) < 1 for number in firsts):  # no node has such a name
            raise
        return None
    values = matrix.values
    if len(values) != values.shape[1]:
        if is_wide or (values[:, :1] % 1).any():
            raise InputError(
                f"{source} has {len(values)} rows of {values.shape[1]} numbers: a weight matrix "
                "must be square, and a list with extra columns needs the header `source,target`"
            )
        return None
    if len(values) not in (2, 3) or (matrix.row_names and matrix.column_names):
        return matrix
    ends = values[:, :2]
    could_be_links = (ends % 1 == 0).all() and np.diff(ends).all() and values[:, 2:].all()
    if could_be_links and values.max() <= 1:
        raise InputError(
            f"{source} could be an edge list or a weight matrix; "
            "put the header `source,target` above an edge list, or name a matrix's rows and columns"
        )
    return None if could_be_links else matrix


def _in_column_order(source: Source, matrix: Matrix) -> np.ndarray:
    """The weights, with rows that are named in another order than the columns put right."""
    values, rows, columns = matrix
    if rows and columns:
        rows, columns = ([name.casefold() for name in names] for names in (rows, columns))
        if rows != columns and sorted(rows) == sorted(columns):
            if len(set(rows)) < len(rows):
                raise InputError(f"{source} gives two nodes the same name")
            places = {name: at for at, name in enumerate(rows)}
            return values[[places[name] for name in columns]]
    return values


def _below_titles(rows: list[Record]) -> list[Record]:
    """Without leading rows that have another shape, or words where the rest has numbers."""
    last = rows[-1].cells
    numbered = all(map(is_number, last[:2]))
    for at, (_, cells) in enumerate(rows[:20]):
        later = {cell for row in rows[at + 1 :] for cell in row.cells[:2]}
        fits = len(cells) == len(last) and (not numbered or any(map(is_number, cells[:2])))
        if (fits and all(map(is_number, cells[2:3]))) or later & set(cells[:2]) - {""}:
            return rows[at:]
    return rows


def _edge_list(source: Source, rows: list[Record], directed: bool) -> nx.Graph:
    spellings: dict[str, str] = {}

    def node(cell: str) -> str:
        number = parse_number(cell) if cell[0].isdigit() else None
        name = str(int(number)) if number is not None and number.is_integer() else tidy(cell)
        return spellings.setdefault(name.casefold().rstrip(".") if len(name) > 1 else name, name)

    links = []
    for line, cells in rows:
        if len(cells) < 2 or any(not cell or cell.lower() in _NO_NODE for cell in cells[:2]):
            raise InputError(f"{source}, line {line}: a link needs two nodes")
        if len(cells) != len(rows[0].cells):
            raise InputError(
                f"{source}, line {line}: {len(cells)} cells, but line {rows[0].line} has "
                f"{len(rows[0].cells)}; write one link a line, and quote names that hold spaces"
            )
        link = node(cells[0]), node(cells[1])
        if len(cells) != 3 or parse_number(cells[2].replace(",", ".")) != 0:
            links.append(link)
    if not links:
        raise InputError(f"{source} has no links")
    return simple_graph(sorted(spellings.values(), key=_naturally), links, directed)


def _naturally(name: str) -> tuple[list[str | int], str]:
    """Sorts node2 before node10."""
    pieces = re.split(r"(\d+)", name.casefold())
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name
