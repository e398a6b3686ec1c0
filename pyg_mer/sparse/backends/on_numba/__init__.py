"""The primitives as compiled CPU kernels. `on_torch` says what each computes."""

from .cg import cg_steps
from .classes import class_softmax, normalised_sums
from .dense import dropout, first_equal
from .nearest import keep_nearest
from .nonzeros import compress_marks, mark_nonzeros, sample_entries
from .product import col_sums, entry_dots, product, row_sums
from .scores import head_dots, with_loop_features
from .softmax import softmax, softmax_gradient
from .structure import components, permuted, sort_entries, symmetrised, transpose, with_loops
from .tall import narrow_linear
from .tiles import is_quick_at_random
from .triplets import triplet_losses
from .walks import log_powers, normalised_maximum, normalised_steps, powers, scaled, transitions
