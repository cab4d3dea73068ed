"""Value labels: whether a column is read as its labels or its codes, and how either names a level."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.columns import label, label_key
from bayes_sens.core.options import option
from bayes_sens.files.cells import numbers_in
from bayes_sens.files.values import NO, YES

SPELLINGS = "bayes_sens.spellings"  # in a table's attrs: per column, the text read for each code and label
_NO_ANSWER = re.compile(
    r"refus|declin|missing|unknown|n.t know|n.t (appl|ascert|answ|ask|stat|avail|report|record)|no (answ|resp)"
    r"|inappl|skip|universe|^(n/?a|dk|niu)$",
    re.IGNORECASE,
)


def level(data: pd.DataFrame, column: str, typed: Any) -> Any:
    """Return the value that `read_table` gave to a level, from its code, its label, or yes or no.

    >>> import pandas as pd
    >>> from bayes_sens.files import level
    >>> level(pd.DataFrame({"smoker": [1, 0]}), "smoker", "No")
    0
    """
    if typed is None:
        return None
    spellings = data.attrs.get(SPELLINGS, {}).get(column, {})
    text = spellings.get(label(typed), spellings.get(label_key(typed), label(typed)))
    if not pd.api.types.is_numeric_dtype(data[column]):
        return text
    if re.fullmatch(f"{YES}|{NO}", label_key(text)) and data[column].dropna().isin((0, 1)).all():
        return int(bool(re.fullmatch(YES, label_key(text))))
    return next(
        (int(number) if number.is_integer() else number for number in numbers_in([text]).tolist()), text
    )


def labelled(
    column: pd.Series, labels: Mapping[Any, str], missing: Collection[str], *, as_labels: bool, as_codes: bool
) -> tuple[pd.Series, dict[str, str]]:
    """The column as its labels or as its codes, and the text that each code and label then stands for."""
    present = sorted(code for code in column.dropna().unique().tolist() if code != "")
    names = {code: name for code in present if (name := labels.get(code, "").strip())}
    # What is typed is a label if it can be, and otherwise a code.
    typed = [text for text in missing if as_codes or text not in names.values()]
    gone = {*typed, *numbers_in(typed).tolist(), *(code for code in names if names[code] in missing)}
    present = [code for code in present if code not in gone]
    names = {code: name for code, name in names.items() if code not in gone}
    column = column.where(column.isin(present))

    is_scale = pd.api.types.is_numeric_dtype(column) and 2 * len(names) <= len(present)
    if as_codes or (is_scale and not as_labels):
        if not as_codes:
            _refuse_special_codes(column, names, np.setdiff1d(present, list(names)))
        shown = {code: label(code) for code in present}
    else:
        uses = Counter(label_key(names.get(code, code)) for code in present)
        shown = {code: names.get(code, label(code)) for code in present}
        shown |= {
            code: f"{name} ({label(code)})" for code, name in names.items() if uses[label_key(name)] > 1
        }
        column = column.map(shown).astype(pd.CategoricalDtype(list(shown.values()), ordered=True))
    counts = Counter(map(label_key, names.values()))
    by_label = {label_key(name): shown[code] for code, name in names.items() if counts[label_key(name)] == 1}
    by_code = {label(code): shown[code] for code in names}
    return column, by_label | by_code if as_codes else by_code | by_label


def _refuse_special_codes(column: pd.Series, names: Mapping[Any, str], plain: np.ndarray) -> None:
    """A label such as "90 or older", or one on the end of a scale, leaves its code a number. "Refused" does not."""
    step = np.diff(plain).max(initial=1)
    for code, name in names.items():
        apart = not plain[0] - step <= code <= plain[-1] + step or code < 0 <= plain[0]
        quoted = label(code) in re.findall(r"-?\d+(?:\.\d+)?", name.replace(",", ""))
        if _NO_ANSWER.search(name) or (apart and not quoted and code != 0):
            name_of = str(column.name)
            raise ValueError(
                f"Column {name_of!r} has {name!r} in row {(column == code).idxmax()} among numbers, with the "
                f"code {label(code)}. If that means missing, pass {option('na_values', {name_of: [label(code)]})}; "
                f"if it is a number like the others, {option('codes', [name_of])}; "
                f"if the column holds categories, {option('categorical', [name_of])}."
            )
