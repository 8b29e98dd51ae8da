"""The back end for weights on this machine. Importing it imports torch. Other packages use only these names."""

from nasa.backends.local.backend import LocalBackend, as_local, backend_in_memory, load_backend
from nasa.backends.local.edits import BASE, Edits
from nasa.backends.local.runner import ActivationCache, Tokens, is_out_of_memory
from nasa.backends.local.training import Lora, Trainer, query_gradient_norms, schedule

__all__ = [
    "BASE",
    "ActivationCache",
    "Edits",
    "LocalBackend",
    "Lora",
    "Tokens",
    "Trainer",
    "as_local",
    "backend_in_memory",
    "is_out_of_memory",
    "load_backend",
    "query_gradient_norms",
    "schedule",
]
