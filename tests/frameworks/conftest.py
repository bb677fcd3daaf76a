import os

# Keras would look for TensorFlow. test_keras.py runs itself again on JAX.
os.environ.setdefault("KERAS_BACKEND", "torch")
