import keras
from keras import layers


def small(input_shape, num_classes):
    hidden = layers.Dense(6, "relu")
    return keras.Sequential([layers.Input(input_shape), hidden, layers.Dense(num_classes)])


def frozen(*shapes):
    model = small(*shapes)
    model.layers[0].kernel.trainable = False
    return model


def focal(*shapes):
    model = small(*shapes)
    model.compile(loss=keras.losses.CategoricalFocalCrossentropy(from_logits=True))
    return model


class OwnStep(keras.Model):
    def train_step(self, data):
        raise NotImplementedError


def own_step(input_shape, num_classes):
    return OwnStep(x := layers.Input(input_shape), layers.Dense(num_classes)(x))


def bag(input_shape, num_classes):
    words = [layers.Input(input_shape, dtype="int32"), layers.Embedding(9, 3, mask_zero=True)]
    return keras.Sequential([*words, layers.GlobalAveragePooling1D(), layers.Dense(num_classes)])
