"""Write scikit-learn's 1,797 handwritten digits as two LIBSVM files, to train on and to test on.

The images are from the UCI set "Optical Recognition of Handwritten Digits" (Alpaydin and Kaynak).
Usage: python examples/digits.py [FOLDER]
"""

import sys
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import widemargin as wm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
wm.write_svmlight(X_train, y_train, folder / "digits.train")
wm.write_svmlight(X_test, y_test, folder / "digits.test")
print(f"Wrote {len(y_train):,} training and {len(y_test):,} test digits to {folder}")
