"""What a user may say about a file, in place of what would be assumed."""

import codecs
from dataclasses import dataclass, fields
from typing import Any

from xkmeans._core.checks import check_choice, check_count
from xkmeans._core.option_names import option_name


@dataclass(frozen=True)
class ReadOptions:
    """The checked options for reading a table. None leaves the matter to be worked out from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_row: int | None = None  # from 1, or 0 for no header
    sheet: str | None = None
    totals: bool = True  # whether a first or last row of sums is set aside
    na: tuple[str, ...] = ()  # further codes for a missing cell, in lower case

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (None, ".", ","))
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'):
            raise ValueError(
                f"{option_name('delimiter')} must be one ASCII character, and no quote; got {self.delimiter!r}."
            )
        if self.header_row is not None:
            check_count("header_row", self.header_row, least=0)
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError as error:
            raise ValueError(str(error)) from None
        codes = [self.na] if isinstance(self.na, str | int | float) else self.na
        object.__setattr__(self, "na", tuple(str(code).strip().lower() for code in codes))

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in fields(cls)]

    @classmethod
    def split_from(cls, options: dict[str, Any]) -> tuple["ReadOptions", dict[str, Any]]:
        """Split keyword options into those for reading, and the rest."""
        names = cls.names()
        own = {name: value for name, value in options.items() if name in names}
        rest = {name: value for name, value in options.items() if name not in names}
        return cls(**own), rest
