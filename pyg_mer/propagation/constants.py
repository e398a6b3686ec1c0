"""The constants of the blend. The benchmarks say which data sets chose them."""

# What a source weighs before any label is read, which decides while labels are few. These expect
# linked nodes to be alike, and any other source starts at 0.
WITHOUT_X = {
    "nearby labels": 0.15,
    "label density": 0.3,
    "shared neighbours": 0.04,
    "neighbours' neighbours": 0.3,
}
WITH_X = {
    "nearby labels": 0.05,
    "label density": 0.05,
    "neighbours' neighbours": 0.05,
    "own features": 0.05,
    "smoothed features": 0.25,
    "features that neighbours share": 0.05,
    "non-linear features": 0.1,
    "self-trained features": 0.6,
}
WITH_PRIOR = {"prior": 1.0, "neighbours' prior": 0.5}
# A weight's prior is normal below this size, and log-normal above it.
SMALL_WEIGHT = 0.03
# Beyond this many labels, beliefs need no sharpening. And most labels then predict each other,
# which is one piece of evidence and not two.
MANY_LABELS = 300
# Many labels suffice to regress on the plain features, which then take this from self-training.
OWN_FEATURES_GAIN = 0.2
# Self-training needs beliefs that are surer than their accuracy warrants.
SHARPNESS = 5.0
# The ridge penalty of self-training, for each node. It leaves the embedding's leading directions.
NODE_PENALTY = 0.002
# How far the classes' predicted sizes are pulled towards their estimated shares, from 0 to 1.
FIRMNESS = 0.6
# Chance explains a squared difference of up to this many times its variance.
CHANCE = 4
# With fewer labels a class than this, holding one out itself shifts the predictions.
SCARCE_LABELS = 10
# A cut half as wide outweighs any doubt that a dozen labels can raise, but not that of a hundred.
CUT_POWER = 16
# How far errors and a prior are averaged. Further hops change little.
HOPS = 8
# These set the cost. More folds, columns or solver steps gain under 0.2 points.
FOLDS, WIDTH, PROFILE_WIDTH, STEPS = 5, 512, 32, 30
# The entries of one source's scores, above which folds, columns and judged labels are cut back.
BUDGET = 2**25
