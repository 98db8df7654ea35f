"""What a producer knows of the fleet's tools."""

from collections.abc import Iterable

from toolfleet_broker.ledger import Ledger
from toolfleet_registry.providers.schemas import stand_ins


class ToolNames:
    """The advertised names, read again only when a call names a tool that is not among them."""

    def __init__(self, ledger: Ledger) -> None:
        self.known: set[str] = set()
        self.stand_ins: dict[str, str] = {}
        """Maps the names that providers were given to the tools' own."""
        self._ledger = ledger

    def __contains__(self, name: str) -> bool:
        return name in self.known or name in self.stand_ins

    async def refresh(self) -> None:
        known = self.known = await self._ledger.catalog.names()
        self.stand_ins = {
            stand_in: name for stand_in, name in stand_ins(known).items() if stand_in not in known
        }

    async def own_names(self, names: Iterable[str]) -> dict[str, str]:
        """Maps each of these names to the tool's own."""
        distinct = set(names)
        if not all(name in self for name in distinct):
            await self.refresh()
        return {name: self.stand_ins.get(name, name) for name in distinct}
