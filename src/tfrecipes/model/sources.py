"""A source tree with its patches."""

from __future__ import annotations

from dataclasses import dataclass

from tfrecipes.model.actions import Action
from tfrecipes.model.refs import Text, Values


@dataclass(frozen=True)
class Patch:
    """A unified diff."""

    file: Text
    #: To patch a dependency that the build fetches, name the tree's own patch for it. This diff is
    #: added to the end of that file, and so survives a refetch.
    appended_to: str = ""


@dataclass(frozen=True)
class PatchedTree(Action):
    """Make `into` a copy of the folder `source` with the patches applied.

    `source` is only read. The copy is made again when it, `source` or a patch has changed, so no
    patch is ever applied twice. A patch that is already applied in `source` is skipped.
    """

    source: Text
    into: Text
    patches: tuple[Patch, ...] = ()

    def describe(self, values: Values) -> list[str]:
        lines = [f"copy {values.text(self.source)} to {values.text(self.into)}"]
        for patch in self.patches:
            if patch.appended_to:
                lines.append(f"append {values.text(patch.file)} to {patch.appended_to}")
            else:
                lines.append(values.command(("git", "apply", patch.file), cwd=self.into))
        return lines
