"""Image files and folders. Only `decoding.py` loads Pillow, and `folders.py` not even NumPy."""
