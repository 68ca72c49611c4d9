"""Shapley values from their definition, by every set of players."""

import itertools
import math

import numpy as np


def shapley(worth, count):
    """`worth(known)` takes a boolean for each player. Returns the base value and the effects."""
    sets = {
        known: worth(np.array(known)) for known in itertools.product([False, True], repeat=count)
    }
    effects = np.zeros((count, *np.shape(sets[(False,) * count])))
    for known, player in itertools.product(sets, range(count)):
        if not known[player]:
            joined = (*known[:player], True, *known[player + 1 :])
            effects[player] += (sets[joined] - sets[known]) / math.comb(count - 1, sum(known))
    return sets[(False,) * count], effects / count


def against_rows(function, row, background, owners=None):
    """An unknown player's features come from each row of the background in turn."""
    owners = np.arange(len(row)) if owners is None else owners

    def worth(known):
        return function(np.where(known[owners], row, background)).mean(axis=0)

    return shapley(worth, owners.max() + 1)


def down_trees(trees, row, owners):
    """A split of an unknown player sends the row both ways, by the weight in the leaves."""
    cells = trees.categories.encoded(row[None])[0] if trees.categories else row

    def goes_left(node, feature):
        if trees.categories and node["feature"] >= len(row):
            split = node["feature"], node["threshold"], node["missing_left"]
            return (row[feature] in trees.categories.listed(*split)) != node["missing_left"]
        cell = cells[feature]
        return node["missing_left"] if np.isnan(cell) else cell <= node["threshold"]

    def below(root, at, known):
        node = trees.nodes[at]
        if not node["left"]:
            terms = slice(*trees.term_starts[at : at + 2])
            return node["weight"], np.bincount(
                trees.indices[terms], trees.amounts[terms], trees.width
            )
        (a, left), (b, right) = (below(root, root + node["left"] + side, known) for side in (0, 1))
        if known[owners[features[at]]]:
            return a + b, left if goes_left(node, features[at]) else right
        return a + b, (a * left + b * right) / (a + b)

    features, roots = trees.features, trees.roots[:-1]
    return shapley(lambda known: sum(below(r, r, known)[1] for r in roots), owners.max() + 1)
