"""The boxes that labelling tools export: Pascal VOC, COCO, YOLO, and tables."""
