"""Semi-supervised classification by propagating labels."""
