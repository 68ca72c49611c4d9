"""Image files and folders. `folders.py` and `brightness.py` do not load Pillow."""
