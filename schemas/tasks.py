"""Task keys. `learning/` treats a task's features from each extractor as a task of their own."""

from typing import Any, Self

from pydantic_core import CoreSchema, core_schema


class TaskKey(str):
    """A task's features from one extractor, which have a width and a classifier of their own.

    Its text is what versions store and content keys hash. With no extractor, that is the task's name.
    """

    __slots__ = ()

    @classmethod
    def of(cls, task: str, extractor: str | None = None) -> Self:
        return cls(f"{task}\0{extractor}" if extractor else task)

    @property
    def task(self) -> str:
        return self.partition("\0")[0]

    @property
    def extractor(self) -> str:
        return self.partition("\0")[2]

    @property
    def description(self) -> str:
        """The task and its extractor, for a message."""
        return f"{self.task!r} from the extractor {self.extractor!r}" if self.extractor else repr(self.task)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())
