model: {architecture: yolov5, scale: n}
