"""Reads a letter of Morse code from a noisy signal, with the two networks of The Little Learner."""

import numpy as np

import fitling as fl

CODES = [
    ".-",
    "-...",
    "-.-.",
    "-..",
    ".",
    "..-.",
    "--.",
    "....",
    "..",
    ".---",
    "-.-",
    ".-..",
    "--",
    "-.",
    "---",
    ".--.",
    "--.-",
    ".-.",
    "...",
    "-",
    "..-",
    "...-",
    ".--",
    "-..-",
    "-.--",
    "--..",
]
LENGTH = 16
PULSES = [
    np.array([int(bit) for bit in "0".join("1" if mark == "." else "111" for mark in code)])
    for code in CODES
]
NOISES = [LENGTH / (pulses.sum() * 10**1.5) for pulses in PULSES]
CLEAN = [
    np.array(
        [
            np.pad(pulses, (start, LENGTH - len(pulses) - start)) - 0.5
            for start in range(LENGTH - len(pulses) + 1)
        ]
    )
    for pulses in PULSES
]


def signals(for_each_letter, rng):
    letters = np.repeat(np.arange(len(CODES)), for_each_letter)
    noisy = [rng.normal(rng.choice(CLEAN[letter]), NOISES[letter]) for letter in letters]
    return np.array(noisy)[..., None], letters


def best_possible_scores(x):
    """Each letter's log-likelihood. No classifier does better, on average, than its largest."""
    scores = []
    for clean, noise in zip(CLEAN, NOISES, strict=True):
        squares = np.sum((x[:, None, :, 0] - clean) ** 2, axis=-1)
        scores.append(
            np.logaddexp.reduce(-squares / (2 * noise**2), axis=1)
            - np.log(len(clean))
            - LENGTH * np.log(noise)
        )
    return np.transpose(scores)


def network(with_skips):
    pairs = [
        fl.stack(fl.conv1d(filters, 3, fl.relu), fl.conv1d(filters, 3, fl.relu))
        for filters in (4, 8, 16, 26)
    ]
    return fl.stack(*map(fl.residual, pairs) if with_skips else pairs, fl.signal_mean())


def accuracies(seed=0):
    rng = np.random.default_rng(seed)
    training, (x, letters) = signals(200, rng), signals(40, rng)
    found = {"best possible": fl.accuracy(best_possible_scores(x), letters)}
    for name, with_skips in [("convolutional", False), ("residual", True)]:
        optimizer = fl.adam(fl.cosine_decay(0.01, 20_000, warmup=1000), weight_decay=0.05)
        fit = fl.fit(
            network(with_skips),
            *training,
            loss=fl.cross_entropy_loss,
            optimizer=optimizer,
            updates=20_000,
            batch_size=32,
            seed=seed,
        )
        found[name] = fl.accuracy(fit.predict(x), letters)
    return found


if __name__ == "__main__":
    for name, accuracy in accuracies().items():
        print(f"{name:14} {accuracy:.4f}")
