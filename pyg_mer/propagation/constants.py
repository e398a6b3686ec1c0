"""The constants of the blend. The benchmarks say which data sets chose them."""

# What a source is expected to weigh, which decides while labels are few. Any other starts at 0.
# There is one table for each hypothesis: that the edges tell the classes, or `x` or the
# prior, or both.
GRAPH = {
    "labelled neighbours": 2.0,
    "nearby labels": 0.08,
    "label density": 0.2,
    "shared neighbours": 0.06,
    "wider neighbourhood": 0.35,
}
FEATURES = {"own features": 0.4, "non-linear features": 0.2, "prior": 1.0}
BOTH = {
    "labelled neighbours": 1.0,
    "nearby labels": 0.07,
    "label density": 0.1,
    "shared neighbours": 0.03,
    "wider neighbourhood": 0.05,
    "own features": 0.05,
    "smoothed features": 0.18,
    "features that neighbours share": 0.12,
    "non-linear features": 0.1,
    "self-trained features": 0.6,
}
PRIOR = GRAPH | {"prior": 1.0, "neighbours' prior": 0.5}
# The log-odds of the first hypothesis, such as both, against each other one.
FIRST_ODDS = 2.5
# A weight's prior is normal below this size, and log-normal above it.
SMALL_WEIGHT = 0.03
# Beyond this many labels, beliefs need no sharpening. And most labels then predict each other,
# which is one piece of evidence and not two.
MANY_LABELS = 300
# With fewer labels a class than this, holding one out itself shifts the predictions.
SCARCE_LABELS = 10
# A class with less than this share of the labels is rare, and its few labels move the weights less.
RARE_SHARE = 0.2
# Added to a density or a ranking, whose mean is 1, so that faint traces of labels decide nothing.
FAINT_DENSITY, FAINT_RANKING = 0.5, 0.05
# Self-training needs beliefs that are surer than their accuracy warrants.
SHARPNESS = 4.0
# The ridge penalty of self-training, for each node. It leaves the embedding's leading directions.
NODE_PENALTY = 0.002
# How far the classes' predicted sizes are pulled towards their estimated sizes, from 0 to 1.
FIRMNESS = 0.5
# Chance explains a squared difference of up to this many times its variance.
CHANCE = 4
# This many held-out labels as near to the others as a node is show what the edges say there.
ENOUGH_TESTS = 30
# With positive labels alone, this many nodes and three for each label stand in for negatives.
NEGATIVES = 100
# And features that lower the log-loss of those by this share count in full.
TELLING_GAIN = 1 / 3
# A cut half as wide outweighs any doubt that a dozen labels can raise, but not that of a hundred.
CUT_POWER = 16
# The powers of the label counts that are tried as the classes' odds, for the narrowest cut.
LEANINGS = -1, -0.5, 0, 0.5, 1, 2, 3, 4
# The weight of a prior's mean over the neighbours, against the prior's own weight of 1. It is
# multiplied by a function of the prior's smoothness, which is 0 for noise and at most 1.
NEAR_PRIOR = 4
# The logit that a node gains if every short walk meets labels that a wholly smooth prior missed.
CORRECTION = 16
# How far errors, a prior and one side's features are averaged, and beliefs half as far.
# Further hops change little.
HOPS = 8
# These set the cost. More folds, columns or solver steps gain under 0.2 points.
FOLDS, WIDTH, PROFILE_WIDTH, STEPS = 4, 512, 32, 30
# The entries of one source's scores, above which folds, columns and judged labels are cut back.
BUDGET = 2**25
