"""Reads handwritten digits of 8 × 8 pixels, which come with scikit-learn."""

from sklearn.datasets import load_digits

import fitling as fl

NETWORK = fl.stack(
    fl.conv2d(16, 3, fl.relu),
    fl.conv2d(16, 3, fl.relu),
    fl.max_pool(2),
    fl.flatten(),
    fl.dropout(0.3),
    fl.dense(10),
)


def trained():
    """The fit, and its accuracy on the last 500 images, which it never saw."""
    digits = load_digits()
    images, labels = digits.images, digits.target
    fit = fl.fit(
        NETWORK, images[:-500], labels[:-500], loss=fl.cross_entropy_loss, metrics=[fl.accuracy]
    )
    return fit, fl.accuracy(fit.predict(images[-500:]), labels[-500:])


if __name__ == "__main__":
    fit, accuracy = trained()
    print(fit, f"\nOn new images: {accuracy:.1%}")
