"""The training settings that follow from the data unless the user gives them."""

from math import ceil

from torch import Tensor

# Nodes times embedding_dim, for batches that do not bring all their neighbours.
BATCH_ENTRIES = 2**28
# An encoder's activations can be far larger than its output.
ENCODER_BATCH_NODES = 2**12
FULL_STEP_LR = 0.2
WIDEST_MARGIN, NARROWEST_MARGIN = 5.0, 1.0
# Up to this many nodes a word, the margin is the widest.
RARE_WORD_USES = 40


def batch_size(num_nodes: int, embedding_dim: int, has_encoders: bool, is_thinned: bool) -> int:
    """Of the fewest equal batches."""
    if not (has_encoders or is_thinned):
        # A large batch with its neighbours covers the graph, and takes more memory than the whole.
        return num_nodes
    most = ENCODER_BATCH_NODES if has_encoders else BATCH_ENTRIES / embedding_dim
    return ceil(num_nodes / ceil(num_nodes / most))


def learning_rate(num_batches: int) -> float:
    return FULL_STEP_LR / num_batches**0.5


def margin(frequency: Tensor) -> float:
    """A wide margin averages over more triplets. Rare words need that, and it blurs common ones."""
    uses = float(frequency.sum() / frequency.count_nonzero().clamp(min=1))
    narrowed = WIDEST_MARGIN * (RARE_WORD_USES / max(uses, RARE_WORD_USES)) ** 0.5
    return max(narrowed, NARROWEST_MARGIN)
