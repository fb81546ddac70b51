"""Learns to write like Python's own help pages, one character at a time."""

from pydoc_data.topics import topics

import numpy as np

import fitling as fl

TEXT = " ".join(" ".join(topics.values()).lower().split())
ALPHABET = sorted(set(TEXT))
CODES = np.searchsorted(ALPHABET, list(TEXT))
LENGTH = 40
NETWORK = fl.stack(fl.embedding(len(ALPHABET), 16), fl.lstm(96), fl.dense(len(ALPHABET)))


def trained(updates=3000):
    """Each character's label is the next one, so an example has a label at every step."""
    used = (len(CODES) - 1) // LENGTH * LENGTH
    x, y = CODES[:used].reshape(-1, LENGTH), CODES[1 : used + 1].reshape(-1, LENGTH)
    return fl.fit(
        NETWORK,
        x,
        y,
        loss=fl.cross_entropy_loss,
        optimizer=fl.adam(fl.cosine_decay(0.02, updates), clip=1),
        updates=updates,
        batch_size=32,
        validation=0.05,
    )


def written(fit, count, temperature=0.6):
    rng, codes = np.random.default_rng(0), list(CODES[:LENGTH])
    for _ in range(count):
        chances = fl.softmax(fit.predict(codes[-LENGTH:])[-1] / temperature)
        codes.append(rng.choice(len(ALPHABET), p=chances / chances.sum()))
    return "".join(ALPHABET[code] for code in codes[LENGTH:])


if __name__ == "__main__":
    fit = trained()
    print(fit, written(fit, 400), sep="\n\n")
