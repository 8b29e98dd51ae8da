"""What an alias may point at."""

from collections.abc import Collection

from nasa.checkpoints.locations import canonical_name
from nasa.core.errors import OptionError
from nasa.schemas.stored import is_alias_name
from worker.allowlist import require_allowed
from worker.store import Store


def alias_target(store: Store, name: str, target: str, served: Collection[str]) -> str:
    """Check a move, and give its target as it is stored."""
    if not is_alias_name(name) or canonical_name(name) in served:
        raise OptionError(
            f"{name} cannot be an alias. One looks like verifier@production: letters, digits, dots, dashes and "
            "underscores, with at most one @, and no name of a delta or of a served base."
        )
    if other := store.aliases.find(target):
        return other.target
    if target.startswith("delta-") and "/" not in target:
        return store.deltas.get(target, "target").id
    if target.endswith(".safetensors"):
        raise OptionError(f"{target} is the name of a file that was not found. Import the delta, and give its id.")
    if (base := canonical_name(target)) not in served:
        require_allowed(base, store.settings.allowed_models)
    return base
