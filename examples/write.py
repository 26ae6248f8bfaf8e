"""Writes the TensorFlow models and the tensor files of this folder. It needs TensorFlow and safetensors."""

import numpy as np
import tensorflow as tf
from safetensors.numpy import save_file
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

IMAGES = tf.TensorSpec([None, None, None, 3], tf.float32, name="images")
LABELS = tf.TensorSpec([None], tf.int32, name="labels")
rng = np.random.default_rng(0)


def weights(name: str, *shape: int) -> tf.Variable:
    return tf.Variable(rng.normal(0, 0.2, shape).astype(np.float32), name=name)


class Classifier(tf.Module):
    """Sorts images of any size into ten classes. It is untrained."""

    def __init__(self) -> None:
        self.filters = weights("conv/kernel", 3, 3, 3, 40)
        self.kernel = weights("dense/kernel", 40, 10)
        self.bias = weights("dense/bias", 10)

    def logits(self, images: tf.Tensor) -> tf.Tensor:
        features = tf.reduce_mean(tf.nn.relu(tf.nn.conv2d(images, self.filters, 2, "SAME")), [1, 2])
        return tf.nn.bias_add(features @ self.kernel, self.bias, name="logits")

    @tf.function(input_signature=[IMAGES])
    def serve(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": self.logits(images)}

    @tf.function(input_signature=[IMAGES, LABELS])
    def train(self, images: tf.Tensor, labels: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, self.logits(images)))
        for variable, gradient in zip(self.variables, tape.gradient(loss, self.variables), strict=True):
            variable.assign_sub(0.1 * gradient)
        return {"loss": loss}


model = Classifier()
tf.saved_model.save(model, "saved_model", {"serving_default": model.serve, "train": model.train})
frozen = convert_variables_to_constants_v2(model.serve.get_concrete_function())
tf.io.write_graph(frozen.graph, ".", "frozen.pb", as_text=False)

images = rng.random((4, 6, 6, 3), np.float32)
np.save("images.npy", images)
np.savez("batch.npz", images=images, labels=np.arange(4, dtype=np.int32))
x, w = rng.random((16, 32), np.float32), rng.normal(0, 0.2, (32, 16)).astype(np.float32)
save_file({"arg0": x, "arg1": w}, "inputs.safetensors")
