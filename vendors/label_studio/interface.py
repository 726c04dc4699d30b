"""Builds and updates the XML of a project's labelling interface. Whatever its owner has changed stays.

A `config` is that XML's text, and a `mark` is the project's (see `marks.py`).
"""

import re
from collections.abc import Collection, Iterable
from html import escape
from typing import Protocol
from xml.etree import ElementTree

from ...schemas.label_sets import NONE_OF_THESE
from .annotations import CHOICE, GUESS, NONE, TYPED
from .regions import FIRST_FRAME, LAST_FRAME, NEW_CLASS, REGION_NAME, REGIONS
from .series import PAGE_COLOUR, Plot, plot_tags

SAMPLE = "sample"
CHOICE_STYLE = "margin-right:20px"
NO_KEY = "f19"
"""Label Studio gives a choice that has no key the next free one, so one that must have none gets this."""
UNLISTED = ": also guessed. Reload the page to list it."
"""Ends a line among the guesses that only a page without this class shows."""


class ClassNow(Protocol):
    def __call__(self, name: str, edition: int | None = None, /) -> str | None:
        """What a name that was once offered stands for now, or None if it is no class."""


_FORMER = " (former class)\u2063"
"""The unseen character tells it from the end of a class's name."""
_KEYS = "1234567890qwetasdfgzxcvbyiopjklnm"
"""In the order in which Label Studio hands them out."""
_NOT_IN_XML = re.compile(r"[\x00-\x1f\ufffe\uffff]")
_OUR_STYLE = "/* Kept up to date by labelsieve. */"
_COLOURS = ["#2f9e44", "#e8590c", "#7048e8", "#f2c200", "#d6336c", "#15aabf", "#8d5524", "#82c91e", "#364fc7"]
_HINT_STYLE = "font-size:14px;font-weight:normal;opacity:0.6"
_PINNED = f"position:sticky;top:0;z-index:2;display:flex;align-items:center;gap:16px;background:{PAGE_COLOUR}"


def new_interface(mark: str, *, with_picture: bool, with_strip: bool, open_ended: bool) -> str:
    """Return an interface with the sample and, if `open_ended`, a box to type a class in.

    The functions below add the rest.
    """
    view = ElementTree.Element("View", idAttr=mark)
    if with_picture:
        ElementTree.SubElement(view, "Image", name="picture", value="$uri", maxWidth="700px", maxHeight="420px")
    ElementTree.SubElement(view, "HyperText", name=SAMPLE, value="$html", inline="true", clickableLinks="true")
    if open_ended:
        hint = "Type a class that is not listed, and press Enter"
        box = ElementTree.SubElement(view, "TextArea", name=TYPED, toName=SAMPLE, placeholder=hint, rows="1")
        box.attrib |= {"editable": "true"} | ({} if _is_multi_label(mark) else {"maxSubmissions": "1"})
    if with_strip:
        row = ElementTree.SubElement(view, "View", style="display:flex;gap:8px;align-items:baseline")
        for words, name in (("Optional: the same holds from frame", FIRST_FRAME), ("to frame", LAST_FRAME)):
            ElementTree.SubElement(row, "Header", value=words, style="font-size:14px;font-weight:normal")
            ElementTree.SubElement(row, "Number", name=name, toName=SAMPLE, min="1")
        ElementTree.SubElement(view, "HyperText", name="neighbours", value="$strip", inline="true")
    return _xml(view)


def new_plot_interface(mark: str, plot: Plot, *, open_ended: bool) -> str:
    """Return an interface for a sensor's channels, under labels that stay in sight.

    If `open_ended`, a region's class can be typed.
    """
    view = ElementTree.Element("View", idAttr=mark)
    pinned = ElementTree.SubElement(view, "View", style=_PINNED)
    labels = ElementTree.SubElement(pinned, "TimeSeriesLabels", name=REGIONS, toName=SAMPLE)
    if _is_multi_label(mark):
        none = {"value": "None of these", "alias": NONE_OF_THESE, "hotkey": "shift+0", "background": "#a5d8ff"}
        ElementTree.SubElement(labels, "Label", none)
    if open_ended:
        ElementTree.SubElement(labels, "Label", value=NEW_CLASS, hotkey="n", background="#f783ac")
        # Its place keeps its size, so that the plot does not move under the pointer when the box appears.
        place = ElementTree.SubElement(pinned, "View", style="flex:0 0 300px;height:64px")
        box = ElementTree.SubElement(place, "TextArea", name=REGION_NAME, toName=SAMPLE, rows="1", editable="true")
        box.attrib |= {"perRegion": "true", "whenLabelValue": NEW_CLASS, "maxSubmissions": "1", "required": "true"}
        box.set("placeholder", "Type its class, and press Enter")
        box.set("requiredMessage", f"Type the class of each region that is marked {NEW_CLASS}.")
    ElementTree.SubElement(view, "HyperText", name="about", value="$html", inline="true")
    view.extend(plot_tags(plot, SAMPLE))
    ElementTree.SubElement(view, "HyperText", name="window_spectra", value="$spectra", inline="true")
    return _xml(view)


def with_guess(config: str, mark: str) -> str | None:
    """Return the interface with the model's guess, or None if it has it. Projects of earlier releases gain it too.

    The guess has its own ticks, which come with the task. So it shows on a page that was loaded before its class was
    learnt, and a class's key never unticks it. What a tick overrules is hidden, and Label Studio does not save it.
    A plot's guess is regions, whose labels come with the task in the same way.
    """
    view = _parsed(config)
    if (labels := _control(view, REGIONS)) is not None:
        if "value" in labels.attrib:
            return None
        labels.set("value", "$guess")
        return _xml(view)
    if _control(view, GUESS) is not None:
        return None
    multi_label = _is_multi_label(mark)
    overruled_by = NONE if multi_label else CHOICE
    guess = _choices(GUESS, multi_label=multi_label)
    guess.set("value", "$guess")
    # Its row keeps its height, so that the classes do not move under the pointer.
    row = ElementTree.Element("View", style="min-height:44px")
    row.append(_hidden_by(overruled_by, guess))
    view.insert(_place_after(view, SAMPLE), row)
    if (box := _control(view, TYPED)) is not None:
        parent = next(element for element in view.iter() if box in list(element))
        parent[list(parent).index(box)] = _hidden_by(overruled_by, box)
    if multi_label:
        none = _choices(NONE, multi_label=False)
        view.append(none)
        ElementTree.SubElement(none, "Choice", value="None of these", alias=NONE_OF_THESE, hotkey="shift+0")
    return _xml(view)


def with_hints(config: str, mark: str) -> str | None:
    """Return the interface with a line about the keys and with our style, or None if it has that style."""
    view = _parsed(config)
    if _our_style(view) is not None:
        return None
    hint = "Ctrl+Enter submits (⌘+Enter on a Mac)."
    if _control(view, REGIONS) is not None:
        hint = (
            "Press a class's key and drag over the plot, a few pixels for an instant. Click a region in the Regions"
            " list to change its class, to name it, or to delete it with Backspace, and then press Escape."
            f" Unmarked time stays unlabelled. {hint}"
        )
    elif _is_multi_label(mark):
        hint = f"The model's guess comes ticked, and a class's key ticks or unticks it. {hint}"
    ElementTree.SubElement(view, "Header", value=hint, style=_HINT_STYLE)
    ElementTree.SubElement(view, "Style").text = _style(view)
    return _xml(view)


def with_classes(config: str, mark: str, classes: Collection[str], class_now: ClassNow) -> str | None:
    """Return the interface that offers just these classes, or None if it does.

    No key changes under an annotator's fingers, and a renamed class keeps its key.
    """
    view = _parsed(config)
    wanted, listed = {name for name in classes if not _NOT_IN_XML.search(name)}, listed_classes(config)
    # Label Studio refuses an empty list of choices, so the list comes with the first class, and then stays.
    if not wanted or wanted == listed:
        return None
    choices = _class_list(view)
    if choices is None:
        choices = _add_class_list(view, multi_label=_is_multi_label(mark))
    _give_keys(view, choices)
    removed = _remove_entries(choices, keep=listed & wanted)
    freed_keys = {class_now(_class_of(entry)): entry.get("hotkey") for entry in removed if not _is_former(entry)}
    for name in sorted(wanted - listed):
        _add_class(view, choices, name, freed_keys.get(name))
    _give_keys(view, choices)
    _add_former(choices, map(_class_of, removed), class_now)
    return _xml(_restyled(view))


def with_former(config: str, ticked: Iterable[str], class_now: ClassNow) -> str | None:
    """Return the interface with a choice for each class that annotations have `ticked`, or None if it has them."""
    view = _parsed(config)
    choices = _class_list(view)
    return _xml(_restyled(view)) if choices is not None and _add_former(choices, ticked, class_now) else None


def listed_classes(config: str) -> set[str]:
    """Return the classes that the interface offers."""
    return {_class_of(entry) for entry in _entries(_class_list(_parsed(config))) if not _is_former(entry)}


def former_choice(name: str, class_now: ClassNow) -> dict[str, str]:
    """Return a choice that shows only where it is ticked.

    Without it, an edit of such an annotation would drop the class.
    """
    return {"value": _former_text(name, class_now), "alias": name, "hotkey": NO_KEY, "style": CHOICE_STYLE}


def former_label(name: str, class_now: ClassNow) -> dict[str, str]:
    """Return a label that shows only on its regions, which would otherwise seem to have no class."""
    return _hidden_label(name, _former_text(name, class_now))


def unlisted_label(name: str) -> dict[str, str]:
    """Return a guessed class's label, which shows only on a page that was loaded before the class was learnt."""
    return _hidden_label(name, literal(name) + UNLISTED)


def literal(name: str) -> str:
    """Return a name as the interface must spell it.

    `$name` would stand for a task's data, so an unseen character parts the two.
    """
    return name.replace("$", "$\u2060")


def _former_text(name: str, class_now: ClassNow) -> str:
    now = class_now(name)
    shown = name if now in (None, name) else f"{name}, now {now}"
    return literal(shown) + _FORMER


def _hidden_label(name: str, text: str) -> dict[str, str]:
    """Only a label with `html` has its text in an attribute, where our style can find it."""
    return {"value": text, "html": escape(text), "alias": name, "hotkey": NO_KEY}


def _class_list(view: ElementTree.Element) -> ElementTree.Element | None:
    labels = _control(view, REGIONS)
    return _control(view, CHOICE) if labels is None else labels


def _add_class_list(view: ElementTree.Element, *, multi_label: bool) -> ElementTree.Element:
    choices = _choices(CHOICE, multi_label=multi_label)
    view.insert(_place_after(view, GUESS), _hidden_by(NONE, choices) if multi_label else choices)
    return choices


def _remove_entries(choices: ElementTree.Element, keep: set[str]) -> list[ElementTree.Element]:
    """Take the entries of all other classes off the list, and return them."""
    removed = [entry for entry in _entries(choices) if _class_of(entry) not in keep]
    for parent in list(choices.iter()):
        parent[:] = [child for child in parent if child not in removed]
    return removed


def _add_class(view: ElementTree.Element, choices: ElementTree.Element, name: str, key: str | None) -> None:
    """List a class under `key` or, if its name is a digit, under that. A key that is taken is not given."""
    entry = _add_entry(choices, literal(name))
    if "$" in name:
        entry.set("alias", name)
    key = key or (name if re.fullmatch("[0-9]", name) else None)
    if key and key not in _keys_taken(view):
        entry.set("hotkey", key)


def _entries(choices: ElementTree.Element | None) -> list[ElementTree.Element]:
    """Return the choices or labels that stand for classes, former ones too."""
    entries = () if choices is None else (entry for entry in choices.iter() if entry.tag in ("Choice", "Label"))
    return [entry for entry in entries if entry.tag == "Choice" or _class_of(entry) not in (NEW_CLASS, NONE_OF_THESE)]


def _add_entry(choices: ElementTree.Element, text: str) -> ElementTree.Element:
    """Add a choice or a label, and return it.

    A label takes the least used colour, and goes before those that are no class.
    """
    if choices.get("name") != REGIONS:
        return ElementTree.SubElement(choices, "Choice", value=text, style=CHOICE_STYLE)
    entries = _entries(choices)
    used = [entry.get("background") for entry in entries]
    label = ElementTree.Element("Label", value=text, background=min(_COLOURS, key=used.count))
    choices.insert(sum(not _is_former(entry) for entry in entries), label)
    return label


def _add_former(choices: ElementTree.Element, names: Iterable[str], class_now: ClassNow) -> bool:
    """Add a hidden entry for each of the names that the list lacks, and return whether there were any."""
    lacking = {name for name in names if not _NOT_IN_XML.search(name)} - set(map(_class_of, choices.iter()))
    # As an alias in the interface, these would be read as booleans, and no page would load.
    lacking -= {"true", "false"}
    tag, former = ("Label", former_label) if choices.get("name") == REGIONS else ("Choice", former_choice)
    for name in sorted(lacking):
        ElementTree.SubElement(choices, tag, former(name, class_now))
    return bool(lacking)


def _is_former(choice: ElementTree.Element) -> bool:
    return choice.get("value", "").endswith(_FORMER)


def _keys_taken(view: ElementTree.Element) -> set[str | None]:
    return {element.get("hotkey") for element in view.iter()}


def _give_keys(view: ElementTree.Element, choices: ElementTree.Element) -> None:
    """Write down the keys that Label Studio would give by position."""
    taken = _keys_taken(view)
    keyless = [entry for entry in _entries(choices) if not entry.get("hotkey")]
    for choice, key in zip(keyless, (key for key in _KEYS if key not in taken), strict=False):
        choice.set("hotkey", key)


def _our_style(view: ElementTree.Element) -> ElementTree.Element | None:
    return next((style for style in view.iter("Style") if _OUR_STYLE in (style.text or "")), None)


def _restyled(view: ElementTree.Element) -> ElementTree.Element:
    if (style := _our_style(view)) is not None:
        style.text = _style(view)
    return view


def _style(view: ElementTree.Element) -> str:
    """Return the CSS that hides former classes, and a task's own line for a guessed class that the list has."""
    choices = _class_list(view)
    doubles = [_css(literal(name) + UNLISTED) for name in sorted(map(_class_of, _entries(choices)))]
    if _control(view, REGIONS) is not None:
        hidden = [f'[title$="{_css(_FORMER)}"]', *(f'[title="{text}"]' for text in doubles)]
        return f"{_OUR_STYLE} .lsf-label:has({', '.join(hidden)}) {{ display: none }}"
    former, unlisted = f'[name$="{_css(_FORMER)}"]', f'[name$="{_css(UNLISTED)}"]'
    hidden = [former]
    if choices is not None and choices.get("choice") == "multiple":
        hidden += [f'[name="{text}"]' for text in doubles]
    rules = f".lsf-choice:has(input:is({', '.join(hidden)}):not(:checked)), .lsf-choice:has({former}, {unlisted}) sup"
    return f"{_OUR_STYLE} {rules} {{ display: none }}"


def _css(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9 .():]", lambda match: f"\\{ord(match[0]):x} ", text)


def _is_multi_label(mark: str) -> bool:
    return mark.endswith("m")


def _class_of(choice: ElementTree.Element) -> str:
    return choice.get("alias") or choice.get("value", "")


def _choices(name: str, *, multi_label: bool) -> ElementTree.Element:
    choice = "multiple" if multi_label else "single"
    return ElementTree.Element("Choices", name=name, toName=SAMPLE, choice=choice, showInline="true")


def _hidden_by(name: str, control: ElementTree.Element) -> ElementTree.Element:
    """Wrap a control so that a tick in the control `name` hides it.

    Only a View hides a box, and only the control's own condition keeps its value from being saved.
    """
    condition = {"visibleWhen": "choice-unselected", "whenTagName": name}
    control.attrib |= condition
    view = ElementTree.Element("View", condition)
    view.append(control)
    return view


def _control(view: ElementTree.Element, name: str) -> ElementTree.Element | None:
    return view.find(f".//*[@name='{name}']")


def _place_after(view: ElementTree.Element, name: str) -> int:
    """Return the index among the view's children just past the one that is or holds this control."""
    holders = (at for at, child in enumerate(view, 1) if any(element.get("name") == name for element in child.iter()))
    return next(holders, len(view))


def _parsed(config: str) -> ElementTree.Element:
    return ElementTree.fromstring(config, ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True)))


def _xml(view: ElementTree.Element) -> str:
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode")
