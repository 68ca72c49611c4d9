"""HOG sees a shape whether it is light or dark, and a linear SVM's weights show what it learned."""

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image, ImageDraw
from sklearn.pipeline import make_pipeline

import widemargin as wm

random = np.random.default_rng(0)
corners = {"disc": 40, "square": 4, "triangle": 3}


def picture(shape):
    """Roughly centred, and lighter or darker than its ground."""
    ground = int(random.integers(100, 156))
    image = Image.new("L", (256, 256), ground)
    circle = (*random.uniform(116, 140, 2), random.uniform(90, 110))
    shade = ground + int(random.choice([-70, 70]))
    turn = random.uniform(-8, 8)
    ImageDraw.Draw(image).regular_polygon(circle, corners[shape], turn, fill=shade)
    return np.asarray(image.reduce(4))


labels = list(corners) * 60
images = [picture(shape) for shape in labels]
models = {
    name: make_pipeline(features, wm.LinearSVC(C=0.1)).fit(images[:90], labels[:90])
    for name, features in {"pixels": wm.vision.Pixels(16), "HOG": wm.vision.HOG()}.items()
}
accuracies = {name: model.score(images[90:], labels[90:]) for name, model in models.items()}
hog, svm = models["HOG"]

figure, axes = plt.subplots(3, 5, figsize=(8, 5.2), layout="constrained")
titles = ["An image", "Its HOG", "Another", "Its HOG", "The SVM's weights"]
for row, shape in enumerate(svm.classes_):
    own = [image for image, label in zip(images, labels, strict=True) if label == shape]
    dark, light = min(own, key=np.mean), max(own, key=np.mean)
    panels = [light, hog.glyphs(light), dark, hog.glyphs(dark), hog.draw(svm.coef_[row])]
    for ax, panel, title in zip(axes[row], panels, titles, strict=True):
        ax.imshow(panel, cmap="gray", vmin=0, vmax=150 if isinstance(panel, Image.Image) else 255)
        ax.set(title=title if row == 0 else "", xticks=[], yticks=[])
    axes[row, 0].set_ylabel(shape)
figure.suptitle("New images: {HOG:.0%} right by HOG, {pixels:.0%} by pixels".format(**accuracies))
plt.show()
