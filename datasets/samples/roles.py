"""What each column of a table with a column for each feature is: a number, a category, the id, or nothing."""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas import limits
from ...schemas.errors import LabelsieveError
from ...schemas.feature_names import found_in, is_free_text, names_text
from ...schemas.spelling import name_key
from ..columns import DEVICES, ID_SUFFIX, Columns, column_named, is_row_numbers, listed, odd_ones_out
from ..formats.chunks import Chunk
from ..values.fields import FieldReader
from ..values.label_cells import beside_label
from ..values.numbers import is_numeric, is_text

_LOG = logging.getLogger(__name__)
_OWN_ID = re.compile(r"(uu|gu|u)id|(part|item|row|record|sample|image|order|case|serial)(id|no|nr|number)|serial")
_OTHERS_ID = re.compile(rf"({DEVICES}|sensor|unit|batch|lot|class|label|group)(uu)?id")
_FILE_NAME = re.compile(r"(image|img|file|photo|picture)(name|path|url|uri)?s?|paths?")
_PICTURE = r"(?i)\.(jpe?g|png|webp|bmp|gif|tiff?|mp4|wav)$"
_DATE = r"^\s*\d{1,4}([-/.]\d\d?[-/.]\d\d|:\d\d:\d\d)"
_AMOUNT = r"^\s*[-+$€£]?\s?\d+[.,]\d+\s?[^\d\s]{0,6}\s*$"
_SPARSE_ENTRY = r"^\d+:[-+.\d]+(e[-+]?\d+)?$"


@dataclass
class Roles:
    """`fields` are those that only their cells showed. The `hashed` columns make the ids of a file that has none."""

    numbers: list[str]
    hashed: list[str]
    categories: list[str] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)
    named: bool = True


class RoleFinder:
    """From a file's first chunk, and the `fields` that were found by their names."""

    def __init__(self, path: Path, chunk: Chunk, cells: FieldReader, columns: Columns, fields: dict[str, str]) -> None:
        self._path, self._chunk, self._cells, self._columns, self._fields = path, chunk, cells, columns, fields

    def of(self, free: list[str], asked: list[str]) -> Roles:
        """`free` are the columns that are no field, of which the user may have `asked` for some."""
        forced = [column_named(name, free, self._path) for name in self._columns.categories]
        roles = self._as_asked(asked, forced) if asked else self._found(free, forced)
        if not roles.numbers and not any(map(self._values, roles.categories)):
            raise LabelsieveError(
                f"{self._path}: found no features among the columns {listed(list(self._chunk.columns))}"
            )
        return roles

    def _as_asked(self, asked: list[str], forced: list[str]) -> Roles:
        numeric, known = self._cells.holding_numbers(self._chunk, asked), self._known(asked)
        texts = [name for name in asked if name not in numeric and self._values(name)]
        categories = [
            name for name in dict.fromkeys([*asked, *forced]) if name in forced or known.get(name, name in texts)
        ]
        hashed = [name for name in asked if name not in texts]
        return Roles([name for name in asked if name not in categories], hashed, categories)

    def _found(self, free: list[str], forced: list[str]) -> Roles:
        others = [name for name in free if not is_row_numbers(name)]
        self._refuse_sparse_text(others)
        numeric = self._cells.holding_numbers(self._chunk, others)
        roles = Roles(numeric, numeric, named=bool(forced) or self._has_names(numeric))
        taken = {*numeric, *forced}
        roles.fields = self._shown_file([name for name in others if name not in taken])
        if len(numeric) in self._columns.known.bare_widths:
            why = "the task was stored without them; a new --extractor would read them"
        elif roles.named:
            why = "they hold free text, ids or dates; --category-columns would read them"
            self._sort(roles, [name for name in others if name not in roles.fields.values()], forced)
        else:
            why = "they do not hold numbers"
        used = {*roles.numbers, *roles.categories, *roles.fields.values()}
        if unused := [name for name in others if name not in used]:
            _LOG.warning(f"{self._path}: left out {listed(unused)}, as {why}")
        # Without a label column, a column of classes may have passed for a category.
        known = {*self._known(others), *forced}
        doubtful = [] if "label" in self._fields else [name for name in roles.categories if self._values(name)]
        if odd := [name for name in (*odd_ones_out(roles.numbers), *doubtful) if name not in known]:
            _LOG.warning(
                f"{self._path}: read as features too: {listed(odd)}; "
                "if that is wrong, give --feature-columns or --label-column"
            )
        return roles

    def _sort(self, roles: Roles, names: list[str], forced: list[str]) -> None:
        """Keeps in `numbers` only those that measure something, and finds the categories and the id."""
        known, numeric = self._known(names) | dict.fromkeys(forced, True), set(roles.hashed)
        leaks = beside_label(self._fields["label"], names) if "label" in self._fields else []
        ids = [name for name in names if name not in known and _is_id_name(name) and self._holds_codes(name)]
        unique = [name for name in ids if self._is_unique(name) and not _OTHERS_ID.fullmatch(name_key(name))]
        takes_id = "id" not in (*self._fields, *self._columns.named)
        if unique and takes_id and len(roles.hashed) not in self._columns.known.id_widths:
            roles.fields["id"] = unique[0]
        numbers = set()
        for name in names:
            if name in known and not known[name]:
                numbers.add(name)
            elif name in known:
                roles.categories.append(name)
            elif name in numeric and name not in ids:
                numbers |= {name} - {*leaks}
            elif name not in (*unique, *leaks) and self._is_category(name):
                roles.categories.append(name)
        roles.numbers = [name for name in dict.fromkeys([*roles.hashed, *names]) if name in numbers]

    def _known(self, names: list[str]) -> dict[str, bool]:
        """Whether each column that the stream has met is a category. One that it takes as either is read as text."""
        known = self._columns.known
        numbers, categories = (set(found_in(each, names)) for each in (known.numbers, known.categories))
        both = numbers & categories
        either = self._cells.holding_numbers(self._chunk, [name for name in names if name in both])
        return {
            name: name in categories and name not in either for name in names if name in numbers or name in categories
        }

    def _has_names(self, numeric: list[str]) -> bool:
        """A data frame that was made from an array numbers its columns."""
        is_counted = bool(numeric) and numeric == list(map(str, range(len(numeric))))
        return self._chunk.has_header and not is_counted and len(names_text(numeric)) <= limits.FEATURE_NAMES_BYTES

    def _values(self, name: str) -> pa.Array:
        """The cells that are not missing."""
        kind = self._chunk.columns[name].type
        if not (is_text(kind) or is_numeric(kind)):
            return pa.array([], pa.string())
        return self._cells.categories(self._chunk, name).drop_null()

    def _mostly(self, name: str, pattern: str) -> bool:
        return bool((pc.mean(pc.match_substring_regex(self._values(name), pattern)).as_py() or 0) > 0.5)

    def _is_category(self, name: str) -> bool:
        kind = self._chunk.columns[name].type
        if not (is_text(kind) or is_numeric(kind) or pa.types.is_null(kind)) or name_key(name) == "stream":
            return False
        return not (is_free_text(name, self._values(name)) or self._mostly(name, f"{_DATE}|{_AMOUNT}"))

    def _holds_codes(self, name: str) -> bool:
        """`Valve ID` may also be an inner diameter."""
        return bool(self._values(name)) and not self._mostly(name, r"^-?\d*[.,]\d*[1-9]0*$")

    def _is_unique(self, name: str) -> bool:
        return len(self._values(name).unique()) == len(self._chunk)

    def _shown_file(self, texts: list[str]) -> dict[str, str]:
        """The name or address of each sample's file tells annotators what it is."""
        for name in texts:
            if self._mostly(name, _PICTURE) or (_FILE_NAME.fullmatch(name_key(name)) and self._mostly(name, r"[./]")):
                role = "uri" if self._mostly(name, "^(https?|s3)://") else "text"
                return {} if role in (*self._fields, *self._columns.named) else {role: name}
        return {}

    def _refuse_sparse_text(self, names: list[str]) -> None:
        if names[1:] and all(re.match(_SPARSE_ENTRY, name) for name in names[1:]):
            raise LabelsieveError(
                f"{self._path}: cells such as {names[-1]!r:.40} are LIBSVM's sparse format, which is not read; "
                "save it as CSV, Parquet or .npz, with a column `label`"
            )


def _is_id_name(name: str) -> bool:
    return bool(ID_SUFFIX.search(name) or _OWN_ID.fullmatch(name_key(name)))
