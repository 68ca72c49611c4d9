"""The variables of a program whose gradient is on the device.

The device ranks all the variables, and sends the host a shortlist: the worst at each end of each
group, and the last working set. The shortlist is the host's `active`. It holds the extremes, so the
host's survey of it gives the violation of the whole program, and its selection works unchanged.
Ranking takes some twenty launches, so a short gradient is sent whole instead.
"""

from typing import Any

import numpy as np

from widemargin.runtime.devices import Device
from widemargin.solvers.kernel.device.rows import DeviceRows
from widemargin.solvers.kernel.problem import Program
from widemargin.solvers.kernel.rows import RecomputedRows
from widemargin.solvers.kernel.shrinking import Variables

SENT_WHOLE_UP_TO = 16  # times the largest working set, whose block is far longer


class DeviceVariables(Variables):
    def __init__(
        self,
        program: Program,
        beta: np.ndarray,
        gradient: np.ndarray,
        device: Device,
        rows: DeviceRows,
    ) -> None:
        """`gradient` is that at `beta`."""
        super().__init__(program, beta, gradient)
        self._program, self._device, self._rows = program, device, rows
        self._everything = self.active
        self._gradient = device.upload(gradient.astype(device.widest))
        self._is_ranked = len(beta) > SENT_WHOLE_UP_TO * rows.largest
        if self._is_ranked:
            self._barriers = device.upload(self._barriers_of(self._everything))
        if self._is_ranked or program.ridge is not None:
            self._positions = device.xp.arange(len(beta), device=device.place)
        if program.row_of is not None:
            self._row_of = device.upload(np.maximum(program.row_of, 0))

    @property
    def is_shrunk(self) -> bool:
        return False

    def bring_all_back(self, rows: RecomputedRows) -> None:
        """Fetch the whole gradient."""
        if len(self.active) < len(self.beta):
            self._receive(self._everything, self._device.download(self._gradient))

    def move(self, working: np.ndarray, beta: np.ndarray) -> None:
        """Give these variables, in increasing order, new values. Then fetch the next shortlist."""
        device, ridge = self._device, self._program.ridge
        change = beta - self.beta[working]
        self.beta[working] = beta
        self._add_scores(working, change)
        if self._is_ranked or ridge is not None:
            # With no assignment by positions, each variable looks for itself in the working set.
            members = device.upload(working)
            places = device.xp.searchsorted(members[:-1], self._positions)
            is_member = device.take(members, places) == self._positions
        if ridge is not None:
            own = device.upload((ridge[working] * change).astype(device.widest))
            self._gradient += device.take(own, places) * device.cast(is_member, device.widest)
        if self._is_ranked:
            news = device.take(device.upload(self._barriers_of(working)), places, axis=1)
            self._barriers = device.xp.where(is_member, news, self._barriers)
            self._fetch_shortlist(members)
        else:
            self._receive(self._everything, device.download(self._gradient))

    def _add_scores(self, variables: np.ndarray, change: np.ndarray) -> None:
        program, rows = self._program, variables
        if program.row_of is not None:
            rows, places = np.unique(program.row_of[variables], return_inverse=True)
            change = np.bincount(places, change) * (rows >= 0)
        if not change.any():
            return
        scores = self._rows.scores(rows[change != 0], change[change != 0])
        if program.row_of is not None:
            scores = self._device.take(scores, self._row_of)
        if program.has_slack:
            scores[-1:] = 0.0
        self._gradient += scores

    def _barriers_of(self, variables: np.ndarray) -> np.ndarray:
        """For rising and for falling in each group: zero for those that may, else infinity."""
        program, beta = self._program, self.beta[variables]
        may = np.array([beta < program.upper[variables], beta > program.lower[variables]])
        if program.second_group is not None:
            is_second = program.second_group[variables]
            may = np.vstack([may & ~is_second, may & is_second])
        return np.where(may, 0, np.inf).astype(self._device.widest)

    def _fetch_shortlist(self, members: Any) -> None:
        device, xp, gradient = self._device, self._device.xp, self._gradient
        chosen = [members]
        for end in range(self._barriers.shape[0]):
            barrier = self._barriers[end, :]
            order = xp.argsort(barrier - gradient if end % 2 else barrier + gradient)
            chosen.append(order[: self._rows.largest])
        shortlist = xp.concat(chosen)
        both = xp.stack([device.cast(shortlist, device.widest), device.take(gradient, shortlist)])
        positions, values = device.download(both)
        active, first = np.unique(positions.astype(np.intp), return_index=True)
        self._receive(active, values[first])

    def _receive(self, active: np.ndarray, values: np.ndarray) -> None:
        self.active, self.gradient[active] = active, values
        if self._second is not None:
            self.gradient[active] -= self._shifts[self._second[active] * 1]
