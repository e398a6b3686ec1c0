"""A loss that lets unlabelled nodes take part in training."""

from torch import Tensor

from pyg_mer.checks import check_positive


def consistency_loss(logits: Tensor, teacher: Tensor, temperature: float = 0.5) -> Tensor:
    """The mean squared distance from each node's prediction to the teacher's sharpened one.

    Args:
        logits: The output `[N, C]` of a pass with dropout.
        teacher: The output `[N, C]` of a pass without. No gradient reaches it.
        temperature: Divides the teacher's logits; a lower one sharpens more.
    """
    check_positive("temperature", temperature)
    if logits.shape != teacher.shape:
        raise ValueError(
            f"'logits' has shape {list(logits.shape)} but 'teacher' has {list(teacher.shape)}. "
            "Compute both on the same nodes."
        )
    target = (teacher.detach() / temperature).softmax(-1)
    return (logits.softmax(-1) - target).square().sum(-1).mean()
