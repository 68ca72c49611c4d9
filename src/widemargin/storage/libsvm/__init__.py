"""The text files of LIBSVM and LIBLINEAR: models, and svm-scale's ranges.

Only `estimators.py` imports scikit-learn, so that svm-predict and svm-scale start quickly.
"""
