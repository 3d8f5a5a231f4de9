"""The spellings of 2019 onwards, mapped onto today's ops. Nothing outside this package knows them."""

from lowerdeck.legacy.findings import Findings
from lowerdeck.legacy.repair import names_retired_dialect, parse_old_module
from lowerdeck.legacy.runtime import rename_runtime_functions

__all__ = ["Findings", "names_retired_dialect", "parse_old_module", "rename_runtime_functions"]
