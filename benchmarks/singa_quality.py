"""What SINGA's own job files reach on samples of MNIST and CIFAR-10, beside scikit-learn's baselines."""

import argparse
import os
import tempfile

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

import rayps
from rayps.feeds.records.convert import convert
from rayps.feeds.records.sets import open_store
from rayps.protos.net_pb2 import StoreProto

from .options import CHECKOUT, count, folder

RBM_STEPS = 6000  # the chain's files name the checkpoints of this step


def pixels(path: str) -> tuple[np.ndarray, np.ndarray]:
    records = open_store(StoreProto(path=path))
    batch = records.read(0, len(records))
    return batch.dense / 255, batch.labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=folder, default=CHECKOUT.parent / "shared/data", help="holds mnist/ and cifar10/"
    )
    parser.add_argument("--jobs", type=folder, default=CHECKOUT.parent / "shared/compat/singa", help="SINGA's examples")
    parser.add_argument("--cifar-steps", type=count, default=1000)
    options = parser.parse_args()

    def train(name: str, *sets: str) -> dict:
        return rayps.train(options.jobs / f"{name}.conf", set=["disp_freq=0", "test_freq=0", *sets], local=True).test

    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name, prefix in ("train", "train"), ("test", "t10k"):
            convert(sorted(map(str, options.data.glob(f"mnist/{prefix}-*"))), f"examples/mnist/{name}_data.bin")
        cifar = "examples/cifar10"
        convert([f"{options.data}/cifar10/data_batch_1.bin"], f"{cifar}/train_data.bin", mean=f"{cifar}/image_mean.bin")
        convert([f"{options.data}/cifar10/test_batch.bin"], f"{cifar}/test_data.bin")

        for groups in 1, 2:
            test = train("mnist/conv", "train_steps=500", "test_steps=0", f"cluster.nworker_groups={groups}")
            print(f"mnist/conv.conf, 500 steps, {groups} groups: accuracy {test['accuracy']:.4f}", flush=True)

        (x, y), (test_x, test_y) = pixels(f"{cifar}/train_data.bin"), pixels(f"{cifar}/test_data.bin")
        linear = LogisticRegression(C=0.01, max_iter=500).fit(x - 0.5, y).score(test_x - 0.5, test_y)
        test = train("cifar10/job", f"train_steps={options.cifar_steps}", "test_steps=0")
        print(
            f"cifar10/job.conf, {options.cifar_steps} steps: accuracy {test['accuracy']:.3f}, linear {linear:.3f}",
            flush=True,
        )

        for number in 1, 2, 3, 4:
            train(f"rbm/rbm{number}", f"train_steps={RBM_STEPS}")
        error = train("rbm/autoencoder", "test_steps=0")["squared_error"]
        x, test_x = (pixels(f"examples/mnist/{name}_data.bin")[0] for name in ("train", "test"))
        pca = PCA(30, random_state=0).fit(x)
        linear = np.square(pca.inverse_transform(pca.transform(test_x)) - test_x).sum(axis=1).mean()
        print(f"The RBM chain's autoencoder: squared error {error:.2f}, PCA of width 30 {linear:.2f}")


if __name__ == "__main__":
    main()
