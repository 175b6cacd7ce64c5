"""How far the look-backs stray on healthy data, and so how far is too far.

With white errors U²/I averages 1. Disturbances and rough models make it larger, the more so the longer
the look-back.
"""

import math

import numpy as np
from msgspec import Struct

from models.calling import brief
from twin.rlabc.lookbacks import LENGTHS, LEVELS, level_of
from twin.rlabc.settings import Settings
from twin.samples import Floats

TRIALS = 6.0
"""Turns a tail probability into a rate of false alarms; set by simulation on white errors."""
ABOVE_PEAK = 1.5
"""How far above its healthy peak a statistic must be; twice that on short look-backs."""
YOUNG = 1024
"""Rows. Before this many, slow or rare disturbances may not have shown yet."""
ROUGH = 3.0
"""The dispersion from which errors count as far from white."""
LONG_RUN = 5
"""The level whose dispersion widens the intervals."""
LAGS = 48
SPELL = 16
"""Rows over which a spell of louder noise is measured."""
_LOG_TRIALS: Floats = 2 * np.log(TRIALS / np.clip(LENGTHS, 8, 256))


@brief
def _dispersions(tally: Floats, caution: float) -> Floats:
    result = np.empty(tally.shape[1:])
    for j in range(len(result)):
        log, growth, doubt = 0.0, 0.0, 0.0
        for level in range(LEVELS):
            expected, doubt = log + 0.7 * growth, doubt + (0.03 + 0.5 * growth) ** 2
            squares, information = tally[0, j, level], tally[1, j, level]
            if squares > 0 and tally[2, j, level] > 0:
                # Three look-backs overlap at any time, so each is worth about half an independent one.
                error = 4.0 * tally[2, j, level] / information**2
                surprise = np.log(squares / information) - expected
                if surprise > 0:
                    doubt = max(doubt, surprise**2 - 2 * error)
                expected += surprise * doubt / (doubt + error)
                doubt *= error / (doubt + error)
            expected = max(expected, 0.0)
            log, growth = expected, max(expected - log, 0.0) if level else 0.5 * expected
            result[j, level] = np.exp(log + caution * np.sqrt(doubt))
    return result


def thresholds(settings: Settings, directions: int) -> Floats:
    """[LEVELS] For white errors. Each level has an equal share of the false alarms."""
    return _LOG_TRIALS + 2 * math.log(settings.false_alarm_every * directions)


def loudness(errors: Floats) -> Floats:
    """[outputs] The errors' variance in their loudest spells, over what chance would make it."""
    spells = (errors[: len(errors) // SPELL * SPELL] ** 2).reshape(-1, SPELL, errors.shape[1]).mean(axis=1)
    if len(spells) < 2:
        return np.ones(errors.shape[1])
    # Chance alone makes the loudest of so many spells about this loud.
    chance = (1 + np.sqrt(np.log(min(len(spells), 100)) / SPELL)) ** 2
    loudest = np.percentile(spells, 99, axis=0)
    return np.where(loudest > 1.2 * chance, loudest / np.sqrt(chance), 1.0)


def autocorrelations(errors: Floats, lags: int) -> tuple[Floats, Floats]:
    """[lags, outputs] from lag 1; and [outputs] their squares summed, less what chance rarely exceeds."""
    products = np.array([np.correlate(np.append(each, np.zeros(lags)), each) for each in errors.T]).T
    correlations = products[1:] / (products[0] + 1e-300)
    chance = (lags + 3 * np.sqrt(2 * lags)) / np.maximum(
        np.count_nonzero(errors, axis=0), 1
    )  # Box and Pierce
    return correlations, (correlations**2).sum(axis=0) - chance


class Scatter(Struct, frozen=True):
    tally: Floats
    """[3, directions, LEVELS] ΣU², ΣI and ΣI² over past look-backs. It grows while the asset is healthy."""
    peaks: Floats
    """[directions, LEVELS] Of U²/I, while commissioning."""
    misfit_peaks: Floats
    """[outputs]"""
    loudness: Floats
    """[outputs] Above 1 where the noise comes in spells, or grows with the load."""
    echoes: Floats
    """[LAGS, outputs] The errors' autocorrelations, or zeros where they are white."""
    information: Floats
    """[directions] The mean per row."""
    rows: int
    """Of commissioning."""

    @classmethod
    def white(cls, directions: int, outputs: int, rows: int = 4 * YOUNG) -> "Scatter":
        tally, peaks = np.zeros((3, directions, LEVELS)), np.zeros((directions, LEVELS))
        echoes = np.zeros((LAGS, outputs))
        return cls(tally, peaks, np.zeros(outputs), np.ones(outputs), echoes, np.zeros(directions), rows)

    def dispersion_of(self, slopes: Floats) -> Floats:
        """[directions] Of one look-back, whose `slopes`[rows, outputs, directions] may echo the errors."""
        squares = (slopes**2).sum(axis=(0, 1)) + 1e-300
        lags = range(1, min(LAGS, len(slopes) - 1) + 1) if self.echoes.any() else ()
        shared = sum(self.echoes[lag - 1] @ (slopes[lag:] * slopes[:-lag]).sum(axis=0) for lag in lags)
        return np.asarray(1 + 2 * shared / squares)

    def dispersions(self, caution: float = 0.0) -> Floats:
        """[directions, LEVELS] The mean of U²/I, plus `caution` standard errors, and at least 1.

        Long look-backs are few, so each level's logarithm is drawn towards the trend of the shorter ones.
        """
        return _dispersions(self.tally, caution)

    def long_run(self, free: int) -> float:
        return float(self.dispersions(1.0)[: max(free, 1), LONG_RUN].mean())

    def is_rough(self) -> bool:
        """Beyond doubt, on look-backs of which commissioning saw a fair number."""
        level = min(level_of(self.rows // (2 * SPELL)), LONG_RUN)
        return bool(self.dispersions(-1.0)[:, level].max() > ROUGH)

    def bars(self, settings: Settings) -> tuple[Floats, Floats]:
        """What U²/I must pass, [directions, LEVELS]; and what the misfit's CUSUM must, [outputs]."""
        white, dispersion = thresholds(settings, len(self.peaks)), self.dispersions(0.5)
        unseen = 1 + 2 * (2 * SPELL + LENGTHS) / self.rows * min(1, YOUNG / self.rows) ** 2
        if self.rows < 4 * YOUNG and self.is_rough():
            unseen *= np.sqrt(4 * YOUNG / self.rows)
        spells = 1 + (self.loudness.max() - 1) * np.minimum(1, 4 * SPELL / LENGTHS)
        return (
            np.maximum(
                white * unseen * np.maximum(dispersion, spells),
                ABOVE_PEAK * self.peaks * (1 + 4 * SPELL / (4 * SPELL + LENGTHS)),
            ),
            np.maximum(
                1.2 * white[0] * dispersion[-len(self.loudness) :, 1], ABOVE_PEAK**2 * self.misfit_peaks
            ),
        )
