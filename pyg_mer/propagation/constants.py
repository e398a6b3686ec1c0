"""The constants of the blend. The benchmarks say which data sets chose them."""

# What a source is expected to weigh, which decides while labels are few. Any other starts at 0.
# There is one table for each hypothesis: that the edges tell the classes, or `x` or the
# prior, or both. `PRIOR` adds to `GRAPH` for that.
GRAPH = {
    "nearby labels": 0.08,
    "label density": 0.2,
    "shared neighbours": 0.06,
    "wider neighbourhood": 0.35,
}
FEATURES = {"own features": 0.4, "non-linear features": 0.2, "prior": 1.0}
BOTH = {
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
PRIOR = {"prior": 1.0, "neighbours' prior": 0.5}
# The log-odds of the first hypothesis, such as both, against each other one.
FIRST_ODDS = 2.5
# A weight's prior is normal below this size, and log-normal above it.
SMALL_WEIGHT = 0.03
# Beyond this many labels, beliefs need no sharpening. And most labels then predict each other,
# which is one piece of evidence and not two.
MANY_LABELS = 300
# With fewer labels a class than this, holding one out itself shifts the predictions.
SCARCE_LABELS = 10
# Self-training needs beliefs that are surer than their accuracy warrants.
SHARPNESS = 4.0
# The ridge penalty of self-training, for each node. It leaves the embedding's leading directions.
NODE_PENALTY = 0.002
# How far the classes' predicted sizes are pulled towards their estimated sizes, from 0 to 1.
FIRMNESS = 0.5
# Chance explains a squared difference of up to this many times its variance.
CHANCE = 4
# Labels lie apart if their mean rank by nearness to other labels is this far below a half.
SHORTFALL = 0.1
# With positive labels alone, this many nodes and three for each label stand in for negatives.
NEGATIVES = 100
# A cut half as wide outweighs any doubt that a dozen labels can raise, but not that of a hundred.
CUT_POWER = 16
# How far errors and a prior are averaged, and beliefs half as far. Further hops change little.
HOPS = 8
# These set the cost. More folds, columns or solver steps gain under 0.2 points.
FOLDS, WIDTH, PROFILE_WIDTH, STEPS = 4, 512, 32, 30
# The entries of one source's scores, above which folds, columns and judged labels are cut back.
BUDGET = 2**25
