"""TensorFlow: graphs without variables, SavedModels and Keras models."""
