"""From a table of customers and a table of referrals, with string ids, to embeddings by name."""

import argparse

import numpy as np
import pandas as pd

from pyg_mer import LowRankEmbedding

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="draws the two tables")
generator = np.random.default_rng(parser.parse_args().seed)

# Stand-ins for two tables of your own. The segment that made them is not in them.
size = 900
segment = generator.integers(3, size=size)
customers = pd.DataFrame(
    {
        "spent": np.exp(generator.normal(4 + 1.5 * segment)),
        "plan": np.array(["free", "team", "business"])[
            (segment + (generator.random(size) < 0.3)) % 3
        ],
        "joined": pd.Timestamp("2020-01-01")
        + pd.to_timedelta(generator.integers(1500, size=size), "D"),
        "age": pd.array(generator.integers(18, 80, size), dtype="Int64"),
    },
    index=[f"customer-{number:03}" for number in range(size)],
)
customers = customers.mask(generator.random(customers.shape) < 0.2)
pairs = generator.integers(size, size=(2, 9000))
pairs = pairs[:, (segment[pairs[0]] == segment[pairs[1]]) | (generator.random(9000) < 0.1)]
referrals = pd.DataFrame({"from": customers.index[pairs[0]], "to": customers.index[pairs[1]]})

# A node's number is its row. Anyone who appears only in a referral gets a row of unknown values.
nodes = customers.reindex(customers.index.union(pd.unique(referrals.to_numpy().ravel())))
edge_index = np.stack([nodes.index.get_indexer(referrals[end]) for end in ("from", "to")])

# The table goes in as it is, with its names, dates and gaps.
z = LowRankEmbedding(64).fit_transform(nodes, edge_index)
embeddings = pd.DataFrame(z.numpy(), index=nodes.index)

distances = (embeddings - embeddings.loc["customer-000"]).pow(2).sum(axis=1)
print("The customers most like customer-000:", nodes.loc[distances.nsmallest(5).index], sep="\n")

truth = pd.Series(segment, customers.index)
known, others = truth[:60], truth[60:]
centres = embeddings.loc[known.index].groupby(known).mean()
nearest = centres.apply(lambda centre: (embeddings - centre).pow(2).sum(axis=1), axis=1).idxmin()
print(f"Test accuracy of the nearest segment: {(nearest[others.index] == others).mean():.1%}")
