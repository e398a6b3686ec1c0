"""The primitives as compiled CPU kernels. `on_torch` says what each computes."""

from .dense import cg_step, dropout, first_equal
from .nonzeros import compress_marks, mark_nonzeros, sample_entries
from .product import entry_dots, powers, product
from .structure import components, missing_loops, permuted, sort_entries, symmetrised, transpose
from .walks import log_powers, mirrored, normalised_maximum, scaled, transitions
