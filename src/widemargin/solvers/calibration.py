"""Fitting probabilities to scores, and joining those of pairs into those of classes.

Both fits minimise the weighted log loss, by Newton's method on standardised scores, so that the
scores' scale does not matter. A class of n rows has the target (n + 1/2) / (n + 1), which
keeps the slope finite. That is Platt's rule ("Probabilistic outputs for support vector machines",
1999) with Jeffreys's prior in place of Laplace's, which doubts well-separated classes too much.

Offsets are kept only if they pay for themselves by Akaike's criterion. Without them the likeliest
class is that of the highest score. The slope is always positive: where the scores tell nothing, the
probabilities are all but flat.
"""

import math

import numpy as np
from scipy.special import log_softmax

from widemargin.runtime.jit import jit
from widemargin.runtime.threads import checkpoint

_LEAST_SLOPE = 1e-3  # in log-odds, over the scores' spread
_MOST_STEPS = 100
_SURE = 1e-7  # LIBSVM keeps a pair's probability this far from 0 and 1


def fit_sigmoid(
    scores: np.ndarray, positive: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """The slope and offset of P(positive) = expit(slope * score + offset)."""
    count = int(np.count_nonzero(positive))
    targets = np.where(positive, 1 - 0.5 / (count + 1), 0.5 / (len(scores) - count + 1))
    shares, size = _shares(weights), float(np.abs(scores).max()) or 1.0
    scores = scores / size
    centre = float(shares @ scores)
    spread, flat = (
        _spread(scores - centre, shares),
        math.log(shares @ targets / (shares @ (1 - targets))),
    )
    slope, offset, loss = _sigmoid_newton((scores - centre) / spread, targets, shares, flat, 1.0)
    if not slope > _LEAST_SLOPE:
        return _LEAST_SLOPE / size, flat - _LEAST_SLOPE * centre
    alone, _, loss_alone = _sigmoid_newton(scores, targets, shares, 0.0, 0.0)
    if alone > 0 and loss_alone - loss < shares @ shares:
        return alone / size, 0.0
    return slope / spread / size, offset - slope / spread * centre


def fit_softmax(
    scores: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The slope and offsets of softmax(slope * scores + offsets). No class may be empty."""
    count, shares = scores.shape[1], _shares(weights)
    doubt = 0.5 / (np.bincount(codes)[codes] + 1)
    targets = np.repeat(doubt[:, None] / (count - 1), count, axis=1)
    targets[np.arange(len(codes)), codes] = 1 - doubt
    size = float(np.abs(scores).max()) or 1.0
    scores = scores / size
    scores -= scores.mean(axis=1, keepdims=True)
    centres = shares @ scores
    spread, flat = _spread(scores - centres, shares), np.log(shares @ targets)
    found, loss = _softmax_newton(
        (scores - centres) / spread, targets, shares, np.append(0, flat), count + 1
    )
    if not found[0] > _LEAST_SLOPE:
        return _LEAST_SLOPE / size, flat - _LEAST_SLOPE * centres
    alone, loss_alone = _softmax_newton(scores, targets, shares, np.zeros(count + 1), 1)
    if alone[0] > 0 and loss_alone - loss < (count - 1) * (shares @ shares):
        return alone[0] / size, alone[1:]
    return found[0] / spread / size, found[1:] - found[0] / spread * centres


def couple(pairwise: np.ndarray, count: int) -> np.ndarray:
    """Class probabilities p from r_ij = P(i | i or j), which is (rows, pairs) in LIBSVM's order.

    It minimises the sum of (r_ji p_i - r_ij p_j)^2 over the simplex (Wu, Lin and Weng, JMLR 2004,
    algorithm 2). The start and the stopping rule are LIBSVM's, so that a model gives the same
    probabilities in either library.
    """
    if pairwise.shape[1] != count * (count - 1) // 2:
        raise ValueError(f"{pairwise.shape[1]} probabilities are not the pairs of {count} classes")
    out = np.full((len(pairwise), count), 1 / count)
    pairwise = np.ascontiguousarray(pairwise.clip(_SURE, 1 - _SURE), np.float64)
    _couple(pairwise, np.empty((count, count)), np.empty(count), out)
    return out


def _shares(weights: np.ndarray) -> np.ndarray:
    weights = weights / weights.max()
    return weights / weights.sum()


def _spread(centred: np.ndarray, shares: np.ndarray) -> float:
    """The standard deviation of scores up to 1 in size; infinite if it may be mere rounding."""
    spread = math.sqrt(np.mean(shares @ np.square(centred)))
    return spread if spread > 1e-7 else math.inf


def _softmax_newton(
    scores: np.ndarray, targets: np.ndarray, shares: np.ndarray, point: np.ndarray, free: int
) -> tuple[np.ndarray, float]:
    """`point` is the slope and the offsets, of which the first `free` may move. Also the loss."""
    step = np.zeros(len(point))

    def loss_at(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(point[0] * scores + point[1:], axis=1)
        return -float(shares @ np.einsum("ik,ik->i", targets, logs)), logs

    loss, logs = loss_at(point)
    for _ in range(_MOST_STEPS):
        checkpoint()
        p = np.exp(logs)
        weighted = shares[:, None] * p
        errors = weighted - shares[:, None] * targets
        gradient = np.append(np.vdot(errors, scores), errors.sum(axis=0))
        deviations = scores - np.einsum("ik,ik->i", p, scores)[:, None]
        hessian = np.empty((len(point), len(point)))
        hessian[0, 0] = np.vdot(weighted * deviations, deviations)
        hessian[0, 1:] = hessian[1:, 0] = np.einsum("ik,ik->k", weighted, deviations)
        # The constant pins the offsets' sum, on which nothing depends.
        hessian[1:, 1:] = np.diag(weighted.sum(axis=0)) - weighted.T @ p + 1 / len(point)
        step[:free] = np.linalg.solve(
            hessian[:free, :free] + 1e-12 * np.eye(free), -gradient[:free]
        )
        if not (gain := -float(gradient @ step)) > 1e-12:
            return point + step, loss
        length = 1.0
        while (trial := loss_at(point + length * step))[0] > loss - 1e-4 * length * gain:
            if (length := length / 2) < 1e-10:
                return point, loss
        point, (loss, logs) = point + length * step, trial
    return point, loss


@jit
def _sigmoid_newton(
    scores: np.ndarray, targets: np.ndarray, shares: np.ndarray, offset: float, free: float
) -> tuple[float, float, float]:
    """The slope, the offset and the loss. `free` is 1, or 0 to hold the offset."""
    slope, slope_step, offset_step = 0.0, 0.0, 0.0
    best, gain, length = np.inf, 0.0, 1.0
    for _ in range(_MOST_STEPS):
        a, b = slope + length * slope_step, offset + length * offset_step
        loss, ga, gb, haa, hab, hbb = 0.0, 0.0, 0.0, 1e-12, 0.0, 1e-12
        for i in range(len(scores)):
            score, share = scores[i], shares[i]
            z = a * score + b
            small = math.exp(-abs(z))
            large = 1 / (1 + small)
            loss += share * ((z if z > 0 else 0.0) - targets[i] * z - math.log(large))
            error = share * ((large if z > 0 else small * large) - targets[i])
            bend = share * small * large * large
            ga, gb = ga + error * score, gb + error
            haa, hab, hbb = haa + bend * score * score, hab + bend * score, hbb + bend
        if loss > best - 1e-4 * length * gain:
            length /= 2
            continue
        slope, offset, best, length = a, b, loss, 1.0
        gb, hab = free * gb, free * hab
        determinant = haa * hbb - hab * hab
        slope_step = (hab * gb - hbb * ga) / determinant
        offset_step = (hab * ga - haa * gb) / determinant
        gain = -(ga * slope_step + gb * offset_step)
        if not gain > 1e-12:
            slope, offset = slope + slope_step, offset + offset_step
            break
    return slope, offset, best


@jit(fastmath=("reassoc", "contract"))
def _couple(pairwise: np.ndarray, Q: np.ndarray, Qp: np.ndarray, out: np.ndarray) -> None:
    """Coordinate steps on p'Qp. Within a sweep p is left unscaled, and sums to `total`."""
    count = len(Q)
    for row in range(len(out)):
        p, pair = out[row], 0
        for i in range(count):
            Q[i, i] = 0.0
        for i in range(count):
            for j in range(i + 1, count):
                r = pairwise[row, pair]
                Q[i, i] += (1 - r) * (1 - r)
                Q[j, j] += r * r
                Q[i, j] = Q[j, i] = -r * (1 - r)
                pair += 1
        for _ in range(count if count > 100 else 100):
            pQp, worst, total = 0.0, 0.0, 1.0
            for i in range(count):
                product = 0.0
                for j in range(count):
                    product += Q[i, j] * p[j]
                Qp[i] = product
                pQp += p[i] * product
            for i in range(count):
                worst = abs(Qp[i] - pQp) if abs(Qp[i] - pQp) > worst else worst
            if worst < 0.005 / count:
                break
            for i in range(count):
                step = (pQp / total - Qp[i]) / Q[i, i]
                step = step if step > -p[i] else -p[i]  # only rounding could go below zero
                p[i] += step
                pQp += step * (step * Q[i, i] + 2 * Qp[i])
                total += step
                for j in range(count):
                    Qp[j] += step * Q[i, j]
            for i in range(count):
                p[i] /= total
