"""Reading a checkpoint's config, tokenizer and weights through transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, cast

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from nasa.checkpoints.adapters import merge
from nasa.checkpoints.checkpoint import Checkpoint
from nasa.core.errors import ModelError, NasaError


@contextmanager
def as_model_error(failure: str) -> Iterator[None]:
    """Silence transformers, and turn the many errors that it raises for a bad checkpoint into a `ModelError`."""
    logging = transformers.utils.logging
    verbosity, show_progress = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (NasaError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise ModelError(f"{failure}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if show_progress:
            logging.enable_progress_bar()


def load_config(checkpoint: Checkpoint) -> Any:
    with as_model_error(f"Cannot load the config of {checkpoint.name}"):
        config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
    if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise ModelError(f"{checkpoint.name} is a {config.model_type} model, not a causal language model.")
    return config


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    config = load_config(checkpoint).get_text_config()
    # Mistral's large vocabularies were published with a wrong pattern, which transformers mends only when asked.
    fixes = {"fix_mistral_regex": True} if config.model_type.startswith(("mistral", "ministral", "mixtral")) else {}
    with as_model_error(f"Cannot load the tokenizer of {checkpoint.name}"):
        tokenizer = AutoTokenizer.from_pretrained(checkpoint.tokenizer, trust_remote_code=False, **fixes)
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ModelError(f"{checkpoint.name} has no usable tokenizer. Give --tokenizer a model with a tokenizer.json.")
    if tokenizer.vocab_size > config.vocab_size:
        raise ModelError(
            f"The tokenizer has {tokenizer.vocab_size} tokens and {checkpoint.name} only {config.vocab_size}, so it is "
            "another model's. Give --tokenizer the model that this one was trained from."
        )
    return tokenizer


def read_network(checkpoint: Checkpoint, dtype: torch.dtype | Literal["auto"]) -> PreTrainedModel:
    """Load the transformers model on the CPU, with any adapter merged in."""
    capped = getattr(load_config(checkpoint).get_text_config(), "attn_logit_softcapping", None)
    with as_model_error(f"Cannot load the weights of {checkpoint.name}"):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            checkpoint.folder,
            dtype=dtype,
            attn_implementation="eager" if capped else None,  # SDPA would leave the soft cap out
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        network, info = loaded
        if missing := sorted(info["missing_keys"]):
            raise ModelError(
                f"{checkpoint.name} lacks {len(missing)} weights of a causal language model, such as {missing[0]}."
            )
        if checkpoint.adapter:
            network = merge(network.eval(), checkpoint.adapter, checkpoint.name)
    return cast(PreTrainedModel, network.eval().requires_grad_(False))
