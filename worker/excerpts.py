"""The starts of users' texts, as previews, a job's rows and its errors show them."""

from nasa.core.items import Item
from nasa.core.template import ITEM_FIELDS


def texts_of(item: Item) -> dict[str, str]:
    """Return the texts that a model is shown: the layout's fields, or the question, context and candidate."""
    return dict(item.fields) or {name: text for name in ITEM_FIELDS if (text := getattr(item, name))}


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
