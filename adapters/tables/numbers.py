"""Reads numbers as people write them: 1234.5, 1,234.5, 1.234,5, $5, (12) and 7%."""

import re
from collections.abc import Iterable, Sequence

from stream_engine.errors import UsageError

from .database import literal, literals

MISSING = frozenset({"", ".", "?", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf"})

CURRENCIES = "$€£¥￥₹₩₽₺₪₿฿₫₴₱₦¢"

_ORNAMENTS = f"(US|HK|NZ|[ACR])[$]|°[CF]?|[{CURRENCIES}%\u00a0\u202f]"
_ENOUGH_VOTES = 100
_NUMERIC = re.compile(r"[(+\-−]?(\d+|\d{1,3}([ ',.]\d{3})+|(?=[.,]\d))([.,]\d*)?([eE][+-]?\d+)?[)-]?")
_GROUPED_OR_DECIMAL = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")


def looks_numeric(cell: str) -> bool:
    return _NUMERIC.fullmatch(re.sub(_ORNAMENTS, "", cell).strip()) is not None


def decimal_mark(columns: Iterable[Sequence[str]], separator: str | None, dotted_dates: bool) -> str:
    """The mark that the sampled cells of the numeric columns prove. One file has one convention."""
    votes = {".": 0, ",": 0}
    doubtful = None
    for cells in columns:
        has_whole_numbers = any(cell.isdigit() for cell in cells)
        for cell in filter(looks_numeric, dict.fromkeys(c for c in cells if "." in c or "," in c)):
            marks = re.findall("[.,]", cell)
            if _GROUPED_OR_DECIMAL.fullmatch(cell):
                # Semicolons, with 31.01.2024 or 987, suggest a locale in which 1.234 is a whole number.
                if marks == [","] or (separator == ";" and (dotted_dates or has_whole_numbers)):
                    doubtful = min(doubtful or cell, cell)
            elif marks:
                repeated = marks.count(marks[-1]) > 1  # then it groups thousands
                votes["," if (marks[-1] == ",") != repeated else "."] += 1
            if abs(votes["."] - votes[","]) >= _ENOUGH_VOTES:
                return max(votes, key=votes.__getitem__)
    if doubtful and not any(votes.values()):
        raise UsageError(f"{doubtful!r} could be a fraction or thousands; add --decimal . or --decimal ,")
    return "," if votes[","] > votes["."] else "."


def number_sql(cell: str, decimal: str) -> str:
    """A DOUBLE, or NULL. Groups must be of three digits, so that a stray 1,5 is never read as 15."""
    group = "[ ',]" if decimal == "." else "[ '.]"
    plain = f"translate({cell}, '−－．，０１２３４５６７８９', '--.,0123456789')"
    bare = f"trim(regexp_replace({plain}, {literal(_ORNAMENTS)}, '', 'g'))"
    bare = rf"regexp_replace({bare}, '(\d)[kK]$', '\1e3')"  # a count may pass 999 below the sample
    signed = rf"regexp_replace({bare}, '^\((.*)\)$|^(.*)-$', '-\1\2')"
    form = literal(rf"^[+-]?(\d*|\d{{1,3}}({group}\d{{3}})+)([{decimal}]\d*)?([eE][+-]?\d+)?$")
    digits = f"regexp_replace(regexp_extract({signed}, {form}), {literal(group)}, '', 'g')"
    written = f"try_cast(replace({digits}, ',', '.') AS DOUBLE)"
    return f"coalesce(try_cast({cell} AS DOUBLE), {written})" if decimal == "." else written


def is_filled_sql(cell: str) -> str:
    return f"coalesce(NOT list_contains({literals(sorted(MISSING))}, lower(trim({cell}))), false)"
