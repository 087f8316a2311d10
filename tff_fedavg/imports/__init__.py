"""Gets TFF and Keras loaded, quickly and quietly."""
