"""An LSTM that reads an image row by row."""

import time

import fashion
import tensorflow as tf

(x_train, y_train), (x_test, y_test) = fashion.load_data()
tf.keras.utils.set_random_seed(0)
layers = tf.keras.layers
model = tf.keras.Sequential(
    [layers.Input((28, 28)), layers.LSTM(32), layers.Dense(10, activation="softmax")]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
x_train = x_train[:30000] / 255.0
started = time.perf_counter()
model.fit(x_train, y_train[:30000], batch_size=64, epochs=3)
print(f"fit: {time.perf_counter() - started}")
print(f"held out: {model.evaluate(x_test / 255.0, y_test, verbose=2)[1]}")
