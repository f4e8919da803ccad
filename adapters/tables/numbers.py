"""Reads numbers as people write them: 1,234.5, 1.234,5, $5, (12), 7%, 1.09 kW and 850K."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from stream_engine.errors import UsageError

from ..names import words
from .database import literal, literals

MISSING = frozenset({"", ".", "?", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf"})

CURRENCIES = "$€£¥￥₹₩₽₺₪₿฿₫₴₱₦¢"

_ORNAMENTS = re.compile(f"(US|HK|NZ|[ACR])[$]|°[CF]?|[{CURRENCIES}%\u00a0\u202f]")
_ENOUGH_VOTES = 100
_NUMERIC = re.compile(r"[(+\-−]?(\d+|\d{1,3}([ ',.]\d{3})+|(?=[.,]\d))([.,]\d*)?([eE][+-]?\d+)?[)-]?")
_GROUPED_OR_DECIMAL = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}\D*")

_SUFFIX = r"^(.*\d)([ \x{a0}\x{202f}]?)([\pL°][\pL°/²³]{0,7})$"  # for DuckDB
_QUANTITY = re.compile(r"(.{0,30}\d)([ \xa0\u202f]?)((?:[^\W\d_]|°)(?:[^\W\d_]|[°/]){0,7})")
_NOT_UNITS = re.compile(r"(?i:[ap]m|st|nd|rd|th|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|°[CF]?|Z")
_PREFIXES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15, "h": 100, "c": 0.01}
_PREFIXES |= {"m": 1e-3, "µ": 1e-6, "μ": 1e-6, "u": 1e-6, "n": 1e-9, "p": 1e-12}
_PREFIXES |= {f"{letter}i": 1024**power for power, letter in enumerate("KMGTP", 1)}
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "m": 1e6, "mn": 1e6, "Mil": 1e6, "Mio": 1e6, "G": 1e9, "B": 1e9}
_MULTIPLES |= {"b": 1e9, "bn": 1e9, "Bil": 1e9, "Mrd": 1e9, "T": 1e12, "Tri": 1e12}
_SECONDS = {"min": 60, "mins": 60, "h": 3600, "hour": 3600, "hours": 3600, "day": 86_400, "days": 86_400}
# Programs choose a prefix for each value in these units. So that all files agree, it is always taken out.
_SCALED = {"W", "Wh", "VA", "VAr", "var", "V", "A", "Ah", "J", "Hz", "Ω", "s"}
_SCALED |= {"B", "B/s", "b", "b/s", "bit", "bit/s", "bps"}
_WHOLE = {"B", "B/s", "b", "b/s", "bit", "bit/s", "bps"}  # have no fractions: `mb` is a millibar
_ALSO_UNITS = {"K", "m", "b", "B", "T", "G"}  # of the multiples
_COUNTS = {"volume", "vol", "count", "total", "number", "shares", "cap", "turnover", "revenue", "sales"}
_COUNTS |= {"views", "visits", "users", "followers", "subscribers", "downloads", "requests", "population"}
_DEGREES = {"°C": "({} - 32) / 1.8", "°F": "{} * 1.8 + 32"}  # from the other of the two


def looks_numeric(cell: str) -> bool:
    return _NUMERIC.fullmatch(_ORNAMENTS.sub("", cell).strip()) is not None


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
    bare = f"trim(regexp_replace({plain}, {literal(_ORNAMENTS.pattern)}, '', 'g'))"
    bare = rf"regexp_replace({bare}, '(\d)[kK]$', '\1e3')"  # a count may pass 999 below the sample
    signed = rf"regexp_replace({bare}, '^\((.*)\)$|^(.*)-$', '-\1\2')"
    form = literal(rf"^[+-]?(\d*|\d{{1,3}}({group}\d{{3}})+)([{decimal}]\d*)?([eE][+-]?\d+)?$")
    digits = f"regexp_replace(regexp_extract({signed}, {form}), {literal(group)}, '', 'g')"
    written = f"try_cast(replace({digits}, ',', '.') AS DOUBLE)"
    return f"coalesce(try_cast({cell} AS DOUBLE), {written})" if decimal == "." else written


def is_filled_sql(cell: str) -> str:
    return f"coalesce(NOT list_contains({literals(sorted(MISSING))}, lower(trim({cell}))), false)"


class Scale(NamedTuple):
    """A column's unit, and the factor that converts each suffix to it."""

    unit: str  # empty for a plain count
    factors: dict[str, float]  # by suffix
    others: Mapping[str, float] = {}  # those of other units in the column, which other keys may have


def split(cell: str) -> tuple[str, str, str] | None:
    """The number, the space and the suffix."""
    match = _QUANTITY.fullmatch(cell)
    if match and looks_numeric(match[1]) and not _NOT_UNITS.fullmatch(match[3]):
        return match[1], match[2], match[3]
    return None


def find_scale(name: str, cells: Sequence[str]) -> Scale | None:
    """The unit that explains most suffixes, unless they are too rare for one, or the cells are labels."""
    distinct = set(cells)
    quantities = [quantity for cell in distinct if cell[-1] > "9" and (quantity := split(cell))]
    if not quantities:
        return None
    suffixes = Counter(suffix for _, _, suffix in quantities)
    spaced = any(space for _, space, _ in quantities)
    units = {suffix.removeprefix(prefix) for suffix in suffixes for prefix in _PREFIXES} | {""}

    # Alone, 5m is in metres and 300K in kelvin; and so is 900 B in bytes after a space, in any company.
    alone = len(suffixes) == 1 and not any(
        looks_numeric(cell) and re.search("[1-9]", cell) for cell in distinct
    )
    counted = not _COUNTS.isdisjoint(words(name)) or any(n[0] in CURRENCIES for n, _, _ in quantities)
    measured = suffixes.keys() <= (_ALSO_UNITS if (spaced or alone) and not counted else {"m"})

    def rank(unit: str) -> tuple[int, bool, bool, bool, str]:
        explained = sum(suffixes[suffix] for suffix in _factors(unit))
        return explained, not unit and not measured, unit in _SCALED, unit in suffixes, unit

    unit = max(units, key=rank)
    thousands = any(suffix[0] in "kK" for suffix in suffixes)
    if not thousands and 10 * len(quantities) < sum(map(looks_numeric, distinct)):
        return None  # a flag on a few readings
    numbers = {number for number, _, _ in quantities}
    if not (thousands or not all(map(str.isdecimal, numbers)) or len(numbers) >= (2 if spaced else 10)):
        return None  # such as 2B or 5 min
    if not unit:
        return Scale(unit, _MULTIPLES)
    others = {s: factor for other in sorted(units & _SCALED) for s, factor in _factors(other).items()}
    # Should it be a count after all, a larger one below the sample is on the same scale.
    larger = {s: factor / _MULTIPLES[unit] for s, factor in _MULTIPLES.items()} if unit == "K" else {}
    return Scale(unit, larger | _factors(unit), others | dict.fromkeys(_DEGREES, 1))


def first_degrees(cells: Sequence[str]) -> str | None:
    return next((cell[-2:] for cell in cells if cell[-2:] in _DEGREES), None)


def in_degrees_sql(number: str, cell: str, unit: str) -> str:
    """Celsius and Fahrenheit, both in `unit`."""
    (other,) = _DEGREES.keys() - {unit}
    return f"if(ends_with({cell}, '{other}'), round({_DEGREES[unit].format(number)}, 10), {number})"


def scale_of_column(units: Sequence[str]) -> Scale | None:
    """For a column of units, if it has one unit with several prefixes."""
    for unit in sorted(_SCALED):
        if len((factors := _factors(unit)).keys() & set(units)) > 1:
            return Scale(unit, factors)
    return None


def _factors(unit: str) -> dict[str, float]:
    if not unit:
        return _MULTIPLES
    factors = {prefix + unit: by for prefix, by in _PREFIXES.items() if by >= 1 or unit not in _WHOLE}
    return factors | (_SECONDS if unit == "s" else {})


def split_sql(cell: str) -> tuple[str, str]:
    """The number and the suffix."""
    suffix = literal(_SUFFIX)
    return rf"regexp_replace({cell}, {suffix}, '\1')", f"regexp_extract({cell}, {suffix}, 3)"


def scaled_sql(number: str, suffix: str, factors: dict[str, float], otherwise: str) -> str:
    """Rounded, so that 1.09 kW is 1090 and not 1090.0000000000002."""
    cases = " ".join(f"WHEN {literal(text)} THEN {factor:.15e}" for text, factor in factors.items())
    return f"printf('%.15g', {number} * CASE {suffix} {cases} ELSE {otherwise} END)::DOUBLE"
