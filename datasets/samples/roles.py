"""What each column of a table with a column for each feature is: a number, a category, the id, or nothing."""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ...schemas import limits
from ...schemas.arrow_types import is_text
from ...schemas.errors import LabelsieveError
from ...schemas.feature_names import found_in, is_free_text, names_text
from ...schemas.spelling import name_key
from ..columns import DEVICES, ID_SUFFIX, Columns, column_named, is_row_numbers, listed, odd_ones_out, without
from ..formats.chunks import Chunk
from ..values.fields import FieldReader
from ..values.label_cells import beside_label
from ..values.numbers import is_numeric

_LOG = logging.getLogger(__name__)
_OWN_ID = re.compile(r"(uu|gu|u)id|(part|item|row|record|sample|image|order|case|serial)(id|no|nr|number)|serial")
"""The key of a name for the row's own id: `uuid`, `Part No`, `serial`."""
_OTHERS_ID = re.compile(rf"({DEVICES}|sensor|unit|batch|lot|class|label|group)(uu)?id")
"""The key of a name for the id of something that rows share: `device_id`, `batch_id`."""
_FILE_NAME = re.compile(r"(image|img|file|photo|picture)(name|path|url|uri)?s?|paths?")
"""The key of `filename`, `image_path` or `path`."""
_PICTURE = r"(?i)\.(jpe?g|png|webp|bmp|gif|tiff?|mp4|wav)$"
"""The end of `a.jpg` or `clip.MP4`."""
_DATE = r"^\s*\d{1,4}([-/.]\d\d?[-/.]\d\d|:\d\d:\d\d)"
"""The start of `2025-03-14` or `15:09:26`."""
_AMOUNT = r"^\s*[-+$€£]?\s?\d+[.,]\d+\s?[^\d\s]{0,6}\s*$"
"""`$12.50` or `3,5 kg`."""
_FRACTION = r"^-?\d*[.,]\d*[1-9]0*$"
"""`2.5` or `-0,10`, but not `2.0` or `+2.5`. A wider pattern would change the ids of files published before."""
_SPARSE_ENTRY = r"^\d+:[-+.\d]+(e[-+]?\d+)?$"
"""A cell of LIBSVM's format: `3:0.25`."""


@dataclass
class Roles:
    """The columns that are features, as `numbers` or as `categories`, and whether the features are `named` for them.

    `fields` are those that only their cells showed. The `hashed` columns make the ids of a file that has none.
    """

    numbers: list[str]
    hashed: list[str]
    categories: list[str] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)
    named: bool = True


class RoleFinder:
    """Works out the Roles from a file's first chunk, and from the `fields` that were found by their names."""

    def __init__(self, path: Path, chunk: Chunk, cells: FieldReader, columns: Columns, fields: dict[str, str]) -> None:
        self._path, self._chunk, self._cells, self._columns, self._fields = path, chunk, cells, columns, fields

    def of(self, free: list[str], asked: list[str]) -> Roles:
        """Return the roles of the `free` columns, which are no field.

        The user may have `asked` for some as features.
        """
        forced = [column_named(name, free, self._path) for name in self._columns.categories]
        roles = self._as_asked(asked, forced) if asked else self._found(free, forced)
        if not roles.numbers and not any(map(self._values, roles.categories)):
            raise LabelsieveError(
                f"{self._path}: found no features among the columns {listed(list(self._chunk.columns))}"
            )
        return roles

    def _as_asked(self, asked: list[str], forced: list[str]) -> Roles:
        """Return the roles of the columns that the user named as features, or `forced` to be categories."""
        numeric = self._cells.holding_numbers(self._chunk, asked)
        texts = [name for name in asked if name not in numeric and self._values(name)]
        is_category = dict.fromkeys(texts, True) | self._known(asked) | dict.fromkeys(forced, True)
        categories = [name for name in dict.fromkeys([*asked, *forced]) if is_category.get(name)]
        return Roles(without(asked, categories), without(asked, texts), categories)

    def _found(self, free: list[str], forced: list[str]) -> Roles:
        """Return the roles that the columns' names and cells show, and warn of those that may be a surprise."""
        names = [name for name in free if not is_row_numbers(name)]
        self._refuse_sparse_text(names)
        numeric = self._cells.holding_numbers(self._chunk, names)
        roles = Roles(numeric, numeric, named=bool(forced) or self._has_names(numeric))
        roles.fields = self._shown_file(without(names, [*numeric, *forced]))
        if len(numeric) in self._columns.known.bare_widths:
            why = "the task was stored without them; a new --extractor would read them"
        elif roles.named:
            why = "they hold free text, ids or dates; --category-columns would read them"
            self._sort(roles, without(names, roles.fields.values()), forced)
        else:
            why = "they do not hold numbers"
        if unused := without(names, [*roles.numbers, *roles.categories, *roles.fields.values()]):
            _LOG.warning(f"{self._path}: left out {listed(unused)}, as {why}")
        self._warn_of_doubtful(roles, expected=[*self._known(names), *forced])
        return roles

    def _warn_of_doubtful(self, roles: Roles, expected: list[str]) -> None:
        """Name the features that may not be meant as such, unless they are `expected`."""
        doubtful = odd_ones_out(roles.numbers)
        if "label" not in self._fields:
            # A column of classes may have passed for a category.
            doubtful += [name for name in roles.categories if self._values(name)]
        if unexpected := without(doubtful, expected):
            _LOG.warning(
                f"{self._path}: read as features too: {listed(unexpected)}; "
                "if that is wrong, give --feature-columns or --label-column"
            )

    def _sort(self, roles: Roles, names: list[str], forced: list[str]) -> None:
        """Keep in `roles.numbers` only the columns that measure something, and add the categories and the id."""
        is_category = self._known(names) | dict.fromkeys(forced, True)
        new_names = without(names, is_category)
        ids, sample_ids = self._id_columns(new_names)
        if sample_ids and self._takes_id(roles):
            roles.fields["id"] = sample_ids[0]
        label_copies = beside_label(self._fields["label"], names) if "label" in self._fields else []
        measurements = set(roles.hashed).difference(ids)
        for name in without(new_names, [*label_copies, *sample_ids]):
            if name in measurements:
                is_category[name] = False
            elif self._is_category(name):
                is_category[name] = True
        roles.categories = [name for name in names if is_category.get(name)]
        roles.numbers = [name for name in dict.fromkeys([*roles.hashed, *names]) if is_category.get(name) is False]

    def _id_columns(self, names: list[str]) -> tuple[list[str], list[str]]:
        """Return the columns that hold ids of anything, and those of them that could be the sample's own."""
        ids = [name for name in names if _is_id_name(name) and self._holds_codes(name)]
        return ids, [name for name in ids if self._is_unique(name) and not _OTHERS_ID.fullmatch(name_key(name))]

    def _takes_id(self, roles: Roles) -> bool:
        """Return whether a column may be taken as the id: none is yet, and no task has ids from these numbers."""
        has_id = "id" in (*self._fields, *self._columns.named)
        return not has_id and len(roles.hashed) not in self._columns.known.id_widths

    def _known(self, names: list[str]) -> dict[str, bool]:
        """Return, for each column that the stream has met, whether it is a category.

        If it has been both, its cells decide.
        """
        known = self._columns.known
        numbers, categories = (set(found_in(stored, names)) for stored in (known.numbers, known.categories))
        both = numbers & categories
        now_numbers = self._cells.holding_numbers(self._chunk, [name for name in names if name in both])
        return {
            name: name in categories and name not in now_numbers
            for name in names
            if name in numbers or name in categories
        }

    def _has_names(self, numeric: list[str]) -> bool:
        """Return whether the header's names are worth keeping.

        A data frame made from an array only numbers its columns.
        """
        is_counted = bool(numeric) and numeric == list(map(str, range(len(numeric))))
        return self._chunk.has_header and not is_counted and len(names_text(numeric)) <= limits.FEATURE_NAMES_BYTES

    def _values(self, name: str) -> pa.Array:
        """Return a column's cells that are not missing, as text."""
        kind = self._chunk.columns[name].type
        if not (is_text(kind) or is_numeric(kind)):
            return pa.array([], pa.string())
        return self._cells.categories(self._chunk, name).drop_null()

    def _mostly(self, name: str, pattern: str) -> bool:
        """Return whether the pattern is found in over half of a column's cells."""
        return bool((pc.mean(pc.match_substring_regex(self._values(name), pattern)).as_py() or 0) > 0.5)

    def _is_category(self, name: str) -> bool:
        kind = self._chunk.columns[name].type
        if not (is_text(kind) or is_numeric(kind) or pa.types.is_null(kind)) or name_key(name) == "stream":
            return False
        return not (is_free_text(name, self._values(name)) or self._mostly(name, f"{_DATE}|{_AMOUNT}"))

    def _holds_codes(self, name: str) -> bool:
        """Return whether a column could hold ids. One of fractions cannot: `Valve ID` may be an inner diameter."""
        return bool(self._values(name)) and not self._mostly(name, _FRACTION)

    def _is_unique(self, name: str) -> bool:
        return len(self._values(name).unique()) == len(self._chunk)

    def _shown_file(self, texts: list[str]) -> dict[str, str]:
        """Return the column that names each sample's file, as the field `uri` or `text`, to show to annotators."""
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
