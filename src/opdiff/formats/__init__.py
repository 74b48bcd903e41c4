"""Reading, describing and cutting up models in each serialized format."""
