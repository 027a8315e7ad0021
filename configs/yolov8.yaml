model: {architecture: yolov8, scale: n}
