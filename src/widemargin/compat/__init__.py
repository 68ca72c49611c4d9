"""The work behind svm-train, svm-predict and svm-scale, with LIBSVM's conventions."""
