"""From a pandas edge list with string ids to each person's team, by name."""

import argparse

import numpy as np
import pandas as pd

from pyg_mer import ImbalancedLabelPropagation

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="draws the messages and the labels")
generator = np.random.default_rng(parser.parse_args().seed)

# Stand-ins for two tables of your own: who wrote to whom, and a few people's teams.
truth = pd.Series(np.repeat(["sales", "research", "legal"], [300, 150, 50]))
truth.index = [f"user-{number:03}" for number in generator.permutation(len(truth))]
senders = generator.choice(truth.index, 2000)
receivers = [
    generator.choice(truth.index[(truth == truth[sender]) | (generator.random() < 0.2)])
    for sender in senders
]
edges = pd.DataFrame({"from": senders, "to": receivers, "messages": generator.integers(1, 4, 2000)})
known = truth.groupby(truth).sample(frac=0.06, random_state=generator)

# Number the people and the teams. People without a known team get -1.
ends, people = pd.factorize(pd.concat([edges["from"], edges["to"]]))
y, teams = pd.factorize(known.reindex(people))

model = ImbalancedLabelPropagation()
probabilities = model(y, ends.reshape(2, -1), edge_weight=edges["messages"].to_numpy())

# Back to names.
table = pd.DataFrame(probabilities.numpy(), index=people, columns=teams)
predicted = table.idxmax(axis=1).drop(known.index, errors="ignore")
print(table.assign(team=predicted).dropna().head().round(2))
print(f"Test accuracy: {(predicted == truth[predicted.index]).mean():.1%}")
