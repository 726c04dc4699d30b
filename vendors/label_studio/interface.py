"""A project's labelling interface. Whatever its owner has changed stays."""

import re
from collections.abc import Collection, Iterable
from typing import Protocol
from xml.etree import ElementTree

from ...schemas.label_sets import NONE_OF_THESE
from .annotations import CHOICE, GUESS, NONE, TYPED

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


def new_interface(mark: str, *, with_picture: bool, open_ended: bool) -> str:
    """The sample and, if `open_ended`, a box to type a class in. The functions below add the rest."""
    view = ElementTree.Element("View", idAttr=mark)
    if with_picture:
        ElementTree.SubElement(view, "Image", name="picture", value="$uri", maxWidth="700px", maxHeight="420px")
    ElementTree.SubElement(view, "HyperText", name=SAMPLE, value="$html", inline="true", clickableLinks="true")
    if open_ended:
        hint = "Type a class that is not listed, and press Enter"
        box = ElementTree.SubElement(view, "TextArea", name=TYPED, toName=SAMPLE, placeholder=hint, rows="1")
        box.attrib |= {"editable": "true"} | ({} if _is_multi_label(mark) else {"maxSubmissions": "1"})
    return _xml(view)


def with_guess(config: str, mark: str) -> str | None:
    """The interface with the model's guess, or None if it has it. Projects of earlier releases gain it too.

    The guess has its own ticks, which come with the task. So it shows on a page that was loaded before its class was
    learnt, and a class's key never unticks it. What a tick overrules is hidden, and Label Studio does not save it.
    """
    view = _parsed(config)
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
        parent = next(each for each in view.iter() if box in list(each))
        parent[list(parent).index(box)] = _hidden_by(overruled_by, box)
    if multi_label:
        view.append(none := _choices(NONE, multi_label=False))
        ElementTree.SubElement(none, "Choice", value="None of these", alias=NONE_OF_THESE, hotkey="shift+0")
    return _xml(view)


def with_hints(config: str, mark: str) -> str | None:
    """The interface with a line about the keys and with our style, or None if it has that style."""
    view = _parsed(config)
    if _our_style(view) is not None:
        return None
    hint = "Ctrl+Enter submits (⌘+Enter on a Mac)."
    if _is_multi_label(mark):
        hint = f"The model's guess comes ticked, and a class's key ticks or unticks it. {hint}"
    ElementTree.SubElement(view, "Header", value=hint, style="font-size:14px;font-weight:normal;opacity:0.6")
    ElementTree.SubElement(view, "Style").text = _style(listed_classes(config), mark)
    return _xml(view)


def with_classes(config: str, mark: str, classes: Collection[str], class_now: ClassNow) -> str | None:
    """The interface that offers just these classes, or None if it does. No key changes under an annotator's fingers."""
    view = _parsed(config)
    wanted = {name for name in classes if not _NOT_IN_XML.search(name)}
    # Label Studio refuses an empty list of choices, so the list comes with the first class, and then stays.
    if not wanted or wanted == (listed := listed_classes(config)):
        return None
    if (choices := _control(view, CHOICE)) is None:
        choices = _choices(CHOICE, multi_label=_is_multi_label(mark))
        view.insert(_place_after(view, GUESS), _hidden_by(NONE, choices) if _is_multi_label(mark) else choices)
    _give_keys(view, choices)
    gone = [each for each in choices.iter("Choice") if _class_of(each) not in listed & wanted]
    for parent in list(choices.iter()):
        parent[:] = [each for each in parent if each not in gone]
    heirs = {class_now(_class_of(each)): each.get("hotkey") for each in gone if not _is_former(each)}
    for name in sorted(wanted - listed):
        choice = ElementTree.SubElement(choices, "Choice", value=literal(name), style=CHOICE_STYLE)
        if "$" in name:
            choice.set("alias", name)
        key = heirs.get(name) or (name if re.fullmatch("[0-9]", name) else None)
        if key and key not in _keys_taken(view):
            choice.set("hotkey", key)
    _give_keys(view, choices)
    if _is_multi_label(mark):
        _add_former(choices, map(_class_of, gone), class_now)
    if (style := _our_style(view)) is not None:
        style.text = _style(wanted, mark)
    return _xml(view)


def with_former(config: str, ticked: Iterable[str], class_now: ClassNow) -> str | None:
    """The interface with a choice for each class that annotations have ticked in its list, or None if it has them."""
    view = _parsed(config)
    choices = _control(view, CHOICE)
    return _xml(view) if choices is not None and _add_former(choices, ticked, class_now) else None


def listed_classes(config: str) -> set[str]:
    choices = _control(_parsed(config), CHOICE)
    return set() if choices is None else {_class_of(each) for each in choices.iter("Choice") if not _is_former(each)}


def former_choice(name: str, class_now: ClassNow) -> dict[str, str]:
    """A choice that shows only where it is ticked. Without it, any edit of such an annotation would drop the class."""
    shown = f"{name}, now {now}" if (now := class_now(name)) not in (None, name) else name
    return {"value": literal(shown) + _FORMER, "alias": name, "hotkey": NO_KEY, "style": CHOICE_STYLE}


def literal(name: str) -> str:
    """`$name` would stand for a task's data, so an unseen character parts the two. Annotations record the alias."""
    return name.replace("$", "$\u2060")


def _add_former(choices: ElementTree.Element, names: Iterable[str], class_now: ClassNow) -> bool:
    lacking = {name for name in names if not _NOT_IN_XML.search(name)} - set(map(_class_of, choices.iter("Choice")))
    for name in sorted(lacking):
        ElementTree.SubElement(choices, "Choice", former_choice(name, class_now))
    return bool(lacking)


def _is_former(choice: ElementTree.Element) -> bool:
    return choice.get("value", "").endswith(_FORMER)


def _keys_taken(view: ElementTree.Element) -> set[str | None]:
    return {each.get("hotkey") for each in view.iter()}


def _give_keys(view: ElementTree.Element, choices: ElementTree.Element) -> None:
    """Writes down the keys that Label Studio would give by position."""
    taken = _keys_taken(view)
    keyless = [each for each in choices.iter("Choice") if not each.get("hotkey")]
    for choice, key in zip(keyless, (key for key in _KEYS if key not in taken), strict=False):
        choice.set("hotkey", key)


def _our_style(view: ElementTree.Element) -> ElementTree.Element | None:
    return next((each for each in view.iter("Style") if _OUR_STYLE in (each.text or "")), None)


def _style(classes: Collection[str], mark: str) -> str:
    former, unlisted = f'[name$="{_css(_FORMER)}"]', f'[name$="{_css(UNLISTED)}"]'
    hidden = [former]
    if _is_multi_label(mark):
        hidden += [f'[name="{_css(literal(name) + UNLISTED)}"]' for name in sorted(classes)]
    rules = f".lsf-choice:has(input:is({', '.join(hidden)}):not(:checked)), .lsf-choice:has({former}, {unlisted}) sup"
    return f"{_OUR_STYLE} {rules} {{ display: none }}"


def _css(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9 .():]", lambda found: f"\\{ord(found[0]):x} ", text)


def _is_multi_label(mark: str) -> bool:
    return mark.endswith("m")


def _class_of(choice: ElementTree.Element) -> str:
    return choice.get("alias") or choice.get("value", "")


def _choices(name: str, *, multi_label: bool) -> ElementTree.Element:
    choice = "multiple" if multi_label else "single"
    return ElementTree.Element("Choices", name=name, toName=SAMPLE, choice=choice, showInline="true")


def _hidden_by(name: str, control: ElementTree.Element) -> ElementTree.Element:
    """Only a View hides a box, and only the control's own condition keeps its value from being saved."""
    condition = {"visibleWhen": "choice-unselected", "whenTagName": name}
    control.attrib |= condition
    view = ElementTree.Element("View", condition)
    view.append(control)
    return view


def _control(view: ElementTree.Element, name: str) -> ElementTree.Element | None:
    return view.find(f".//*[@name='{name}']")


def _place_after(view: ElementTree.Element, name: str) -> int:
    """Among the view's children, past the one that is or holds this control."""
    holders = (at for at, child in enumerate(view, 1) if any(each.get("name") == name for each in child.iter()))
    return next(holders, len(view))


def _parsed(config: str) -> ElementTree.Element:
    return ElementTree.fromstring(config, ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True)))


def _xml(view: ElementTree.Element) -> str:
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode")
