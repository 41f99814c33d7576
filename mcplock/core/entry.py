"""What a lock holds: for each server, the exact forms that were approved."""

from collections.abc import Mapping
from dataclasses import dataclass

from mcplock.core.surface import Surface


@dataclass(frozen=True)
class Form:
    surface: Surface
    launches: frozenset[str]
    variant: str | None = None


@dataclass(frozen=True)
class Entry:
    """The main form, then the variants in order of name."""

    forms: tuple[Form, ...]

    @classmethod
    def of(cls, *forms: Form) -> "Entry":
        return cls(tuple(sorted(forms, key=lambda form: (form.variant is not None, form.variant or ""))))

    @property
    def main(self) -> Form:
        return self.forms[0]

    @property
    def launches(self) -> frozenset[str]:
        return frozenset().union(*(form.launches for form in self.forms))

    def forms_for(self, launch: str | None) -> tuple[Form, ...]:
        """The forms that a reading is held against. With an unknown launch, any approved form will do."""
        if launch is None:
            return self.forms
        return tuple(form for form in self.forms if launch in form.launches) or (self.main,)


Lock = Mapping[str, Entry]
